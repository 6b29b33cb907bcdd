"""The NVFlare job: three JSON files and no code. It is the same for every run, and takes no arguments."""

import json
from collections.abc import Sequence
from typing import Any

APP = "app"
CONTROLLER = "relayforest.runtime.network.engine.relay.RelayController"
EXECUTOR = "relayforest.runtime.network.engine.relay.RelayExecutor"

# Requests are pushed down each site's own connection. NVFlare's polling for tasks finds none, so it may be slow.
_POLL_SECONDS = 10

APP_FILES: dict[str, Any] = {
    "config/config_fed_server.json": {
        "format_version": 2,
        "server": {"task_request_interval": _POLL_SECONDS},
        "workflows": [{"id": "relay", "path": CONTROLLER}],
    },
    "config/config_fed_client.json": {
        "format_version": 2,
        "executors": [{"tasks": ["relayforest"], "executor": {"path": EXECUTOR}}],
    },
}


def job_meta(sites: Sequence[str]) -> dict[str, Any]:
    return {"name": "relayforest", "deploy_map": {APP: ["server", *sites]}, "min_clients": 1, "resource_spec": {}}


def job_files(sites: Sequence[str], wait_for_all: bool = False) -> dict[str, str]:
    """The text of each file, by its path in the job's folder. A client that comes late never joins a job."""
    meta = job_meta(sites) | ({"min_clients": len(sites), "mandatory_clients": list(sites)} if wait_for_all else {})
    files = {"meta.json": meta} | {f"{APP}/{path}": content for path, content in APP_FILES.items()}
    return {path: json.dumps(content, indent=2) + "\n" for path, content in files.items()}
