"""The job's two classes. They carry bytes between `relayforest coordinator` and each `relayforest site`."""

import threading
import time
from contextlib import suppress

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal
from nvflare.fuel.f3.cellnet.defs import MessageHeaderKey
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.streaming.stream_const import STREAM_CHANNEL, StreamDataType, StreamHeaderKey

from relayforest.runtime.network import link
from relayforest.runtime.network.engine.lockdown import party_of
from relayforest.runtime.network.link import CHUNK_BYTES, JobStarted, Link, Moving, Parcel
from relayforest.runtime.parties.carrying import pause_after

_TOPIC, _DATA = "relayforest", "data"
_RETRY_SECONDS = 0.2
_GREETING_SECONDS = 5
_REPLY_SECONDS = 7 * 24 * 3600  # the coordinator's command keeps the real time limit


def _connect(fl_ctx: FLContext, ended: Signal) -> Link | None:
    """Wait for the command at this workspace to listen."""
    while not ended.triggered:
        with suppress(OSError):
            return link.connect(fl_ctx.get_workspace().get_root_dir())
        time.sleep(_RETRY_SECONDS)
    return None


def _report_progress(message: Message, command: Link) -> None:
    """NVFlare's own messages, such as heartbeats, are short, and so do not count."""
    is_chunk = message.get_header(StreamHeaderKey.DATA_TYPE) == StreamDataType.CHUNK
    if is_chunk or message.get_header(StreamHeaderKey.OFFSET, 0) >= CHUNK_BYTES:
        with suppress(OSError):
            command.send(Moving(party_of(message.get_header(MessageHeaderKey.ORIGIN))))


class RelayController(Controller):
    """Lasts as long as the coordinator's command keeps its link open."""

    def __init__(self) -> None:
        super().__init__()
        self._answering: set[str] = set()
        self._ended = Signal()

    def start_controller(self, fl_ctx: FLContext) -> None:
        self._engine = fl_ctx.get_engine()

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._ended.trigger(True)

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        if command := _connect(fl_ctx, abort_signal):
            with command, suppress(EOFError, OSError):
                command.send(JobStarted([client.name for client in self._engine.get_clients()]))
                self._engine.get_cell().core_cell.add_incoming_filter(STREAM_CHANNEL, "*", _report_progress, command)
                while not abort_signal.triggered:
                    if command.poll(_RETRY_SECONDS):
                        threading.Thread(target=self._carry, args=(command.recv(), command), daemon=True).start()

    def _carry(self, parcel: Parcel, command: Link) -> None:
        """Ask until the site answers. It gives the same answer however often it is asked."""
        began = time.monotonic()
        while not self._ended.triggered:
            # A site's job may still be starting, and a request sent to it then would be lost without an error.
            if parcel.site in self._answering or self._ask(parcel.site, b"", _GREETING_SECONDS) is not None:
                self._answering.add(parcel.site)
                if (reply := self._ask(parcel.site, parcel.data, _REPLY_SECONDS)) is not None:
                    with suppress(OSError):
                        command.send(Parcel(reply, parcel.site, parcel.serial))
                    return
                self._answering.discard(parcel.site)
            time.sleep(pause_after(time.monotonic() - began, _RETRY_SECONDS))

    def _ask(self, site: str, data: bytes, timeout: float) -> bytes | None:
        with self._engine.new_context() as fl_ctx:
            replies = self._engine.send_aux_request([site], _TOPIC, Shareable({_DATA: data}), timeout, fl_ctx, True)
        reply = (replies or {}).get(site, {}).get(_DATA)
        return reply if isinstance(reply, bytes) else None


class RelayExecutor(Executor):
    """Takes no arguments, so a job has no say in the data or the limits: those are the site command's."""

    def __init__(self) -> None:
        super().__init__()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            fl_ctx.get_engine().register_aux_message_handler(_TOPIC, self._pass_on)

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        return make_reply(ReturnCode.TASK_UNKNOWN)

    def _pass_on(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        data = request.get(_DATA)
        if not isinstance(data, bytes):
            return make_reply(ReturnCode.BAD_REQUEST_DATA)
        if not data:
            return Shareable({_DATA: b""})
        while command := _connect(fl_ctx, fl_ctx.get_run_abort_signal()):
            with command, suppress(EOFError, OSError):
                command.send(Parcel(data))
                reply = command.recv()
                assert isinstance(reply, Parcel)
                return Shareable({_DATA: reply.data})
        return make_reply(ReturnCode.TASK_ABORTED)
