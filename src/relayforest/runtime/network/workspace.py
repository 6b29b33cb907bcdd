"""Writes NVFlare's workspace afresh on every start. Only certificates and an address come from the kit."""

import json
import shutil
from pathlib import Path
from typing import Any

from relayforest.limits import MAX_MESSAGE_BYTES, MAX_SITES
from relayforest.runtime.network import job
from relayforest.runtime.network.link import CHUNK_BYTES
from relayforest.runtime.parties.kits import AUTHORITY, CERTIFICATE, KEY, SERVER, Kit

_PROJECT = "relayforest"
_ENGINE = "relayforest.runtime.network.engine"
_COMMON = "nvflare.app_common"
_LARGEST_BLOB = MAX_MESSAGE_BYTES + (1 << 20)  # with NVFlare's wrapping

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(process)d %(name)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {"root": {"level": "WARNING", "handlers": ["stderr"]}},
}
_COMMUNICATION = {
    "allow_adhoc_conns": False,
    "backbone_conn_gen": 1,  # a job's process talks through its parent, so that a site opens one connection
    "streaming_max_blob_size": _LARGEST_BLOB,
    # Small steps, so that a transfer over a slow link shows progress and leaves room for heartbeats.
    "streaming_chunk_size": CHUNK_BYTES,
    "streaming_ack_interval": CHUNK_BYTES,
    "streaming_window_size": 8 * CHUNK_BYTES,
    # The coordinator's command keeps the real time limit.
    **dict.fromkeys(["streaming_ack_wait", "streaming_ack_progress_timeout", "streaming_read_timeout"], 24 * 3600),
    "grpc": {
        "max_workers": 2 * MAX_SITES,
        "options": [
            ["grpc.max_send_message_length", 16 << 20],  # larger messages travel in chunks
            ["grpc.max_receive_message_length", 16 << 20],
            ["grpc.so_reuseport", 0],
            ["grpc.keepalive_time_ms", 30_000],  # notices a machine that vanished without closing its connection
            ["grpc.keepalive_timeout_ms", 300_000],
            ["grpc.http2.max_pings_without_data", 0],
            ["grpc.http2.min_ping_interval_without_data_ms", 10_000],
        ],
    },
}
# NVFlare has no way to say "every role", and gives a role that is not listed no right.
_NO_RIGHTS = dict.fromkeys(["byoc", "shell_commands", "operate", "view", "download_job"], "none")
_AUTHORIZATION = {"format_version": "1.0", "permissions": {"lead": _NO_RIGHTS | {"submit_job": "any"}}}


def write_site_workspace(kit: Kit, workspace: Path) -> None:
    startup = {
        "servers": [{"name": _PROJECT, "service": _service(kit), "identity": SERVER}],
        "client": _credentials("client") | {"fqsn": kit.card.name, "is_leaf": True},
    }
    resources = {
        "class_allow_list": [job.EXECUTOR],
        "allow_log_streaming": False,
        "client": {"site_config": {}, "client_register_interval": 0.5},
        "components": _components(
            resource_manager=(
                f"{_COMMON}.resource_managers.list_resource_manager.ListResourceManager",
                {"resources": {}},
            ),
            launcher=(f"{_ENGINE}.launcher.JobLauncher", {"role": "site-job"}),
        ),
    }
    # Mutual TLS on the loopback listener too: other users of this machine are not the coordinator.
    internal = {"scheme": "stcp", "resources": {"host": "127.0.0.1", "connection_security": "mtls"}}
    _write(kit, workspace, "client", startup, resources, internal)


def write_server_workspace(kit: Kit, workspace: Path) -> None:
    startup = {"servers": [{"name": _PROJECT, "service": _service(kit)} | _credentials("server")]}
    storage = f"{_COMMON}.storages.filesystem_storage.FilesystemStorage"
    retry = {"min_schedule_interval": 1, "max_schedule_interval": 2}
    resources = {
        "class_allow_list": [job.CONTROLLER],
        "servers": [{"max_num_clients": MAX_SITES, "admin_timeout": 30}],
        "snapshot_persistor": {
            "path": f"{_COMMON}.state_persistors.storage_state_persistor.StorageStatePersistor",
            "args": {"uri_root": "/", "storage": {"path": storage, "args": {"root_dir": str(workspace / "snapshots")}}},
        },
        "components": _components(
            # A job that lost a site lingers while NVFlare waits for word from it, and must not block the next.
            job_scheduler=(f"{_COMMON}.job_schedulers.job_scheduler.DefaultJobScheduler", {"max_jobs": 10_000} | retry),
            job_manager=("nvflare.apis.impl.job_def_manager.SimpleJobDefManager", {"uri_root": "/jobs"}),
            job_store=(storage, {"root_dir": str(workspace / "store")}),
            launcher=(f"{_ENGINE}.launcher.JobLauncher", {"role": "server-job"}),
            dispatcher=(f"{_ENGINE}.dispatcher.Dispatcher", {"members": list(kit.card.sites)}),
        ),
    }
    _write(kit, workspace, "server", startup, resources, {"scheme": "tcp", "resources": {"host": "127.0.0.1"}})
    (workspace / "store" / "jobs").mkdir(parents=True)  # else the scheduler dies if a site joins before the first job


def _service(kit: Kit) -> dict[str, str]:
    return {"target": kit.card.address, "scheme": "grpc"}  # of NVFlare's transports, gRPC alone passes a proxy


def _credentials(role: str) -> dict[str, Any]:
    files = {"ssl_private_key": f"{role}.key", "ssl_cert": f"{role}.crt", "ssl_root_cert": "rootCA.pem"}
    return files | {"connection_security": "mtls"}


def _components(**named: tuple[str, dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"id": name, "path": path, "args": args} for name, (path, args) in named.items()]


def _write(kit: Kit, workspace: Path, role: str, startup: dict, resources: dict, internal: dict) -> None:
    for folder in [path for path in workspace.iterdir() if path.is_dir()]:
        shutil.rmtree(folder)
    files = {
        # A signature would add nothing: the site takes no job but the one that it has installed.
        f"startup/fed_{role}.json": {"format_version": 2, "require_signed_jobs": False} | startup,
        "local/resources.json": {"format_version": 2, "class_list_enforcement_mode": "enforce"} | resources,
        "local/comm_config.json": _COMMUNICATION | {"internal": internal},
        "local/authorization.json": _AUTHORIZATION,
        "local/log_config.json": _LOGGING,
    }
    for name, content in files.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(json.dumps(content, indent=2))
    for name, original in {"rootCA.pem": AUTHORITY, f"{role}.crt": CERTIFICATE, f"{role}.key": KEY}.items():
        (workspace / "startup" / name).symlink_to((kit.folder / original).resolve())
