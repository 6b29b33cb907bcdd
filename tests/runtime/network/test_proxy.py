"""A site that reaches the coordinator only through a slow web proxy, here one of the test's own on loopback."""

import threading

import pytest

pytest.importorskip("nvflare")

from network_support import PATIENCE, Echo, make_kits
from throttled_proxy import throttled_proxy

from relayforest.runtime.network.carrier import own_carrier
from relayforest.runtime.network.probe import require_admitted
from relayforest.runtime.network.site_end import serve
from relayforest.runtime.parties.kits import hold_state, open_kit

pytestmark = pytest.mark.network


def test_over_a_slow_proxy_a_long_message_passes_once_and_its_site_is_not_late(tmp_path, monkeypatch):
    """Each way takes eight seconds: longer than the time limit, and than NVFlare waits before it sends again."""
    kits, echo, message = make_kits(tmp_path, "a"), Echo(), bytes(2_000_000)
    site_kit, own_kit = open_kit(kits / "a", coordinator=False), open_kit(kits / "coordinator", coordinator=True)
    with (
        throttled_proxy(own_kit.card.port, 2e6) as proxy,
        hold_state(site_kit.folder) as site_state,
        hold_state(own_kit.folder) as own_state,
    ):
        for name in "https_proxy", "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:word@127.0.0.1:{proxy.server_address[1]}")
        site = threading.Thread(target=serve, args=(site_kit, site_state, echo, print), daemon=True)
        with own_carrier(own_kit, own_state, print) as carrier:
            site.start()
            assert carrier.exchange({"a": b"short"}, PATIENCE) == {"a": b"short"}
            n_tunnels = len(proxy.asked)
            require_admitted(site_kit)
            assert len(proxy.asked) == n_tunnels + 1
            assert carrier.exchange({"a": message}, 6) == {"a": message}
            assert carrier.exchange({"a": b"behind any copies"}, PATIENCE)
            echo.finished = True
        site.join(PATIENCE)
    assert all(len(message) < way.n_bytes < 1.1 * len(message) for way in (proxy.up, proxy.down))
    assert all(b"Basic dXNlcjp3b3Jk" in asked for asked in proxy.asked)
