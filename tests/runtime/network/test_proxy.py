"""A site that reaches the coordinator only through a web proxy, here one of the test's own on loopback."""

import select
import socket
import socketserver
import threading

import pytest

pytest.importorskip("nvflare")

from network_support import PATIENCE, Echo, make_kits

from relayforest.runtime.network.carrier import own_carrier
from relayforest.runtime.network.site_end import serve
from relayforest.runtime.parties.kits import hold_state, open_kit

pytestmark = pytest.mark.network


class Tunnel(socketserver.BaseRequestHandler):
    """Answers CONNECT with a tunnel to the test's coordinator, whatever host is asked for."""

    def handle(self):
        self.server.asked.append(self.request.recv(4096))
        with socket.create_connection(("127.0.0.1", self.server.port)) as onwards:
            self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            other = {onwards: self.request, self.request: onwards}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
                self.server.n_bytes += len(data)


def test_requests_pass_through_the_proxy_that_the_environment_names(tmp_path, monkeypatch):
    kits, echo, message = make_kits(tmp_path, "a"), Echo(), bytes(500_000)
    site_kit, own_kit = open_kit(kits / "a", coordinator=False), open_kit(kits / "coordinator", coordinator=True)
    with (
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy,
        hold_state(site_kit.folder) as site_state,
        hold_state(own_kit.folder) as own_state,
    ):
        proxy.asked, proxy.n_bytes, proxy.port, proxy.daemon_threads = [], 0, own_kit.card.port, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        for name in "https_proxy", "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:word@127.0.0.1:{proxy.server_address[1]}")
        site = threading.Thread(target=serve, args=(site_kit, site_state, echo, print), daemon=True)
        with own_carrier(own_kit, own_state, print) as carrier:
            site.start()
            assert carrier.exchange({"a": message}, PATIENCE) == {"a": message}
            echo.finished = True
        site.join(PATIENCE)
        proxy.shutdown()
    assert proxy.n_bytes > 2 * len(message)
    assert all(b"Basic dXNlcjp3b3Jk" in asked for asked in proxy.asked)
