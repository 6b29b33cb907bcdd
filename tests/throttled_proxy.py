"""A web proxy on loopback, behind which all sites share one slow link to one coordinator."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress


class _Direction:
    def __init__(self):
        self.n_bytes, self._free_at, self._turn = 0, 0.0, threading.Lock()

    def carry(self, n_bytes, bits_a_second):
        with self._turn:
            self.n_bytes += n_bytes
            self._free_at = done = max(self._free_at, time.monotonic() - 0.02) + 8 * n_bytes / bits_a_second
        time.sleep(max(done - time.monotonic(), 0))


class _Tunnel(socketserver.BaseRequestHandler):
    """Answers CONNECT with a tunnel to the coordinator's port on loopback, whatever host is asked for."""

    def handle(self):
        self.server.asked.append(self.request.recv(4096))
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as onwards:
            self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            threading.Thread(target=self.pump, args=(onwards, self.request, self.server.down), daemon=True).start()
            self.pump(self.request, onwards, self.server.up)

    def pump(self, source, target, direction):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(1 << 13):
                direction.carry(len(data), self.server.bits_a_second)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@contextmanager
def throttled_proxy(port, bits_a_second):
    """The link has that speed each way. `up` and `down` count their bytes, and `asked` has each CONNECT."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as proxy:
        proxy.port, proxy.bits_a_second, proxy.daemon_threads = port, bits_a_second, True
        proxy.asked, proxy.up, proxy.down = [], _Direction(), _Direction()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
