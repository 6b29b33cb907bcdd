"""A whole federation on this machine: the real commands, as processes of their own, with TLS on loopback."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from relayforest.runtime.network import NetworkError
from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.parties.kits import COORDINATOR
from relayforest.runtime.parties.ledger import STATE_VARIABLE

_PR_SET_PDEATHSIG = 1
_TIMEOUT_SECONDS = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def train_on_loopback(files: Mapping[str, Path], label: str, seed: int, model: Path) -> None:
    """Train with the default settings, with one site for each file."""
    with (
        tempfile.TemporaryDirectory(prefix="relayforest-", ignore_cleanup_errors=True) as scratch,
        ExitStack() as stack,
    ):
        kits, shared = Path(scratch, "kits"), ["--label", label, "--seed", seed]
        Authority.found(kits, "localhost", free_port(), list(files), days=60)
        commands = {COORDINATOR: ["coordinator", kits / COORDINATOR, "-o", model, "--timeout", _TIMEOUT_SECONDS]}
        commands |= {name: ["site", kits / name, file, "--jobs", "1"] for name, file in files.items()}
        running = {
            name: stack.enter_context(running_command([*words, *shared], Path(scratch, name)))
            for name, words in commands.items()
        }
        while COORDINATOR in running:
            time.sleep(0.05)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                if running.pop(name).returncode:
                    raise NetworkError(f"The command of {name} failed:\n{Path(scratch, name).read_text()}")
        with suppress(subprocess.TimeoutExpired):  # a site that missed the model would wait for ever
            for site in running.values():
                site.wait(15)


@contextmanager
def running_command(words: list, output: Path, proxy: str | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """A relayforest command that ends with the block, or with this process however that ends.

    It is a demonstration, so it keeps its state beside its `output`, and spends nothing in the user's ledgers.
    """
    state = {STATE_VARIABLE: str(output.parent / "user-state")}
    prctl = ctypes.CDLL(None).prctl
    with open(output, "ab") as written:
        process = subprocess.Popen(
            [sys.executable, "-m", "relayforest", *map(str, words)],
            stdin=subprocess.DEVNULL,
            stdout=written,
            stderr=written,
            env=os.environ | state | ({"https_proxy": proxy, "no_proxy": ""} if proxy else {"no_proxy": "localhost"}),
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    with process:
        try:
            yield process
        finally:
            process.kill()
