"""Starts NVFlare's processes so that none outlives the command."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# The exit codes of a site's engine that has lost its connection, or was refused.
DISCONNECTED, NOT_ADMITTED = 75, 77


def engine_command(role: str, arguments: Sequence[str]) -> list[str]:
    # -P: nothing is imported from the working folder, where jobs are unpacked.
    return [sys.executable, "-P", "-m", "relayforest.runtime.network.engine", role, *arguments]


def engine_log(workspace: Path) -> Path:
    return workspace / "engine.log"


@contextmanager
def running_engine(
    role: str, workspace: Path, *variables: str, proxy: str | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run the engine, and its jobs, in one process group that ends with the block. It waits for `release`.

    They share a standard input that only this process can write, and end when it closes: so also after SIGKILL.
    """
    config = "fed_client.json" if role == "site" else "fed_server.json"
    arguments = ["-m", str(workspace), "-s", config, "--set", "secure_train=true", "config_folder=config", *variables]
    # NVFlare changes folder before it starts a job.
    search = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    # gRPC reads the usual variables by rules of its own, and must use the proxy that was probed.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"PYTHONPATH": os.pathsep.join(search)} | ({"grpc_proxy": proxy} if proxy else {})
    with open(engine_log(workspace), "ab") as log:
        engine = subprocess.Popen(
            engine_command(role, arguments),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
    with engine:
        try:
            yield engine
        finally:
            with suppress(ProcessLookupError):
                os.killpg(engine.pid, signal.SIGKILL)  # they hold nothing that a resumed run needs


def release(engine: subprocess.Popen[bytes]) -> None:
    """Let it go on from its imports to its workspace."""
    assert engine.stdin
    with suppress(BrokenPipeError):  # its end is noticed by those who wait for it
        engine.stdin.write(b"\n")
