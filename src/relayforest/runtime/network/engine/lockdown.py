"""Narrows NVFlare to what our job needs. Its own policy files are checked only when the server asks for that.

This changes private parts of NVFlare, whose version is therefore pinned. Each guard has a test on loopback.
"""

import io
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from nvflare.apis.job_def import is_valid_job_id
from nvflare.app_common.decomposers import common_decomposers
from nvflare.fuel.f3 import communicator
from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.cellnet.defs import CellChannel, MessageHeaderKey
from nvflare.fuel.f3.drivers.grpc_driver import GrpcDriver
from nvflare.fuel.f3.drivers.tcp_driver import TcpDriver
from nvflare.fuel.f3.message import Message as CellMessage
from nvflare.fuel.f3.streaming.byte_receiver import ByteReceiver
from nvflare.fuel.f3.streaming.stream_const import STREAM_CHANNEL
from nvflare.fuel.utils.fobs import fobs, lobs
from nvflare.lighter.tool_consts import NVFLARE_SIG_FILE, NVFLARE_SUBMITTER_CRT_FILE
from nvflare.private.admin_defs import Message, error_reply
from nvflare.private.defs import RequestHeader, TrainingTopic
from nvflare.private.fed import authenticator
from nvflare.private.fed.client.admin import FedAdminAgent
from nvflare.private.fed.client.client_json_config import ClientJsonConfigurator

from relayforest.runtime.network import job, link
from relayforest.runtime.network.process import DISCONNECTED
from relayforest.runtime.parties.kits import SERVER

# Not `Datum`: one names a file that is read when it is sent, and NVFlare echoes part of each request in its reply.
_PLAIN_TYPES = {
    "tuple",
    "set",
    "nvflare.apis.client.Client",
    "nvflare.apis.fl_context.FLContext",
    "nvflare.apis.job_def.JobMetaKey",
    "nvflare.apis.shareable.Shareable",
    "nvflare.fuel.utils.fobs.datum.DatumRef",
    "nvflare.private.admin_defs.Message",
}
# Left without a handler: network diagnostics (which tell the configuration), downloads, bulk and relayed tasks.
_SITE_CHANNELS = {STREAM_CHANNEL, CellChannel.RETURN_ONLY, CellChannel.CLIENT_MAIN}
_JOB_CHANNELS = {STREAM_CHANNEL, CellChannel.RETURN_ONLY, CellChannel.AUX_COMMUNICATION, CellChannel.CLIENT_COMMAND}
_JOB_CONTROL = {
    TrainingTopic.CHECK_RESOURCE,
    TrainingTopic.CANCEL_RESOURCE,
    TrainingTopic.DEPLOY,
    TrainingTopic.START_JOB,
    TrainingTopic.NOTIFY_JOB_STATUS,
    TrainingTopic.ABORT,
}
_META_KEPT = ("name", "submitter_name", "submitter_org", "submitter_role", "job_clients")
_MAX_APP_BYTES = 1 << 16


def leave_out_unused_parts() -> None:
    """The other transports, arrays, and other executors. Their imports would be half of the time to start."""

    def load_drivers() -> None:  # not before NVFlare asks: gRPC's reads the configuration, which is then fixed
        for driver in GrpcDriver, TcpDriver:
            communicator.driver_mgr.register(driver)
        communicator.driver_loaded = True

    communicator.load_comm_drivers = load_drivers
    common_decomposers.register = lambda: None
    ClientJsonConfigurator._validate_client_api_executors = lambda _: None


def restrict_deserialiser() -> None:
    """Let the other side build plain containers only, and write no file."""
    unpack = fobs.Packer.unpack

    def refuse(what: object = "a file") -> NoReturn:
        raise ValueError(f"A message may not hold {what}")

    def unpack_plain(packer: fobs.Packer, found: Any) -> Any:
        if type(found) is dict and fobs.FOBS_TYPE in found and found[fobs.FOBS_TYPE] not in _PLAIN_TYPES:
            refuse(found[fobs.FOBS_TYPE])
        return unpack(packer, found)

    fobs.Packer.unpack = unpack_plain
    lobs.get_datum_dir = lobs.get_dot_handler = refuse


def party_of(cell_name: object) -> str:
    """A job's process is named after its parent: `a.<job id>`."""
    return str(cell_name).partition(".")[0]


def screen_messages(cell: CoreCell, admits: Callable[[CellMessage], bool]) -> None:
    """Drop what `admits` does not, before it is decoded or passed on."""

    def screen(message: CellMessage) -> CellMessage | None:
        message.remove_header(MessageHeaderKey.CONN_URL)  # NVFlare would open a connection to it
        return None if admits(message) else CellMessage()

    cell.add_incoming_filter("*", "*", screen)


def lock_site(workspace: str, *, is_job: bool) -> None:
    channels = _JOB_CHANNELS if is_job else _SITE_CHANNELS
    _register_only(CoreCell, "register_request_cb", channels)
    _register_only(ByteReceiver, "register_callback", channels)
    authenticator._get_client_ip = lambda: "127.0.0.1"  # the site's inner address is none of the server's business
    start, dispatch = CoreCell.start, FedAdminAgent._dispatch_request

    def start_screened(cell: CoreCell) -> None:
        screen_messages(cell, partial(_site_admits, party_of(cell.get_fqcn())))
        if not is_job:  # the command starts a fresh engine, which keeps no job from before the break
            cell.set_cell_disconnected_cb(lambda peer: peer.get_fqcn() == SERVER and os._exit(DISCONNECTED))
        start(cell)

    def dispatch_checked(agent: FedAdminAgent, request: CellMessage) -> CellMessage:
        if reason := _objection(request.payload):
            with suppress(OSError), link.connect(workspace) as command:
                command.send(link.Event(f"Refused: {reason}"))
            return CellMessage({}, error_reply(f"The site refused: {reason}"))
        return dispatch(agent, request)

    CoreCell.start, FedAdminAgent._dispatch_request = start_screened, dispatch_checked


def _register_only(owner: type, method: str, channels: set[str]) -> None:
    register = getattr(owner, method)

    def register_listed(self: object, channel: str, *rest: Any, **named: Any) -> None:
        if channel in channels:
            register(self, channel, *rest, **named)

    setattr(owner, method, register_listed)


def _site_admits(name: str, message: CellMessage) -> bool:
    origin = party_of(message.get_header(MessageHeaderKey.ORIGIN))
    if message.get_header(MessageHeaderKey.CHANNEL) == CellChannel.CLIENT_COMMAND:  # from a site to its own job
        return origin == name and message.get_header(MessageHeaderKey.TOPIC) == "abort"
    return origin in (name, SERVER)


def _objection(request: Message) -> str:
    """Why the site will not do this, if so. Strips a job's description of all that could steer its process."""
    if request.topic not in _JOB_CONTROL:
        return f"the command {str(request.topic)[:40]!r} is not part of running a job."
    job_id = request.get_header(RequestHeader.JOB_ID)
    if request.topic != TrainingTopic.CANCEL_RESOURCE and not is_valid_job_id(job_id):
        return "the job has no valid id."
    if meta := request.get_header(RequestHeader.JOB_META):
        kept = {key: meta[key] for key in _META_KEPT if key in meta}
        request.set_header(RequestHeader.JOB_META, kept | {"job_id": job_id})
    return _objection_to_app(request.body) if request.topic == TrainingTopic.DEPLOY else ""


def _objection_to_app(app: bytes) -> str:
    """The job must be the one installed here, to the letter."""
    signatures = (NVFLARE_SIG_FILE, NVFLARE_SUBMITTER_CRT_FILE)
    try:
        with zipfile.ZipFile(io.BytesIO(app)) as archive:
            if len(app) + sum(entry.file_size for entry in archive.infolist()) > _MAX_APP_BYTES:
                return "the job is larger than relayforest's."
            for entry in archive.infolist():
                path = os.path.normpath(entry.filename)
                if entry.is_dir() and path in (".", "config"):
                    continue
                if path in job.APP_FILES:
                    if json.loads(archive.read(entry)) != job.APP_FILES[path]:
                        return "the job names other classes or arguments than this version of relayforest has."
                elif path.removeprefix("config/") not in signatures:
                    return "the job brings code or files of its own."
    except (zipfile.BadZipFile, TypeError, ValueError):
        return "the job cannot be read."
    return ""
