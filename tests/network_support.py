"""What the tests of real federations share."""

import socket
import time

PATIENCE = 180  # seconds; nothing waits this long unless it has failed
_held_ports = []


class Echo:
    finished = False

    def respond(self, request):
        return request


def reserved_port():
    """It stays bound without listening, so a server can use it, but no test in another process is given it."""
    _held_ports.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def make_kits(folder, sites, port=None, days=365):
    from relayforest.runtime.parties.authority import Authority

    Authority.found(folder, "localhost", port or reserved_port(), list(sites), days)
    return folder


def wait_until(condition, what="", pause=0.05):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain: {what() if callable(what) else what}"
        time.sleep(pause)
    return found


def processes_using(folder):
    """The live processes that have this folder on their command line."""
    import psutil

    listed = psutil.process_iter(["cmdline"])
    return [each for each in listed if any(str(folder) in word for word in each.info["cmdline"] or [])]
