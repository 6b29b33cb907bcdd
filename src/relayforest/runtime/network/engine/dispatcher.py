"""In NVFlare's server: admits the federation's members, says who is connected, and submits the job when asked."""

import io
import threading
import zipfile
from contextlib import suppress
from typing import Any, ClassVar

import grpc
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import SystemComponents
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import JobMetaKey
from nvflare.fuel.f3.cellnet.defs import CellChannel, CellChannelTopic, MessageHeaderKey, MessagePropKey
from nvflare.fuel.f3.message import Message

from relayforest.runtime.network import job, link
from relayforest.runtime.network.engine.lockdown import party_of, screen_messages
from relayforest.runtime.network.engine.polling import Clock, wake
from relayforest.runtime.network.probe import ADMITTED, MEMBERSHIP
from relayforest.runtime.parties.kits import SERVER

_JOINING = [(CellChannel.SERVER_MAIN, topic) for topic in (CellChannelTopic.Challenge, CellChannelTopic.Register)]
_SUBMITTER = {"submitter_name": "coordinator", "submitter_org": "federation", "submitter_role": "lead"}


def answer_checks() -> None:
    """Let `site --check` ask whether it is a member. To find out by joining would disturb a running job."""
    make_server = grpc.server

    def is_member(request: bytes, call: grpc.ServicerContext) -> bytes:
        names = call.auth_context().get("x509_common_name", [])
        return ADMITTED if any(name.decode() in Dispatcher.members for name in names) else b""

    def with_handler(*arguments: Any, **named: Any) -> grpc.Server:
        methods = {MEMBERSHIP[1]: grpc.unary_unary_rpc_method_handler(is_member)}
        return make_server(*arguments, handlers=[grpc.method_handlers_generic_handler(MEMBERSHIP[0], methods)], **named)

    grpc.server = with_handler


class Dispatcher(FLComponent):
    members: ClassVar[set[str]] = set()  # a server has one dispatcher

    def __init__(self, members: list[str]) -> None:
        super().__init__()
        self.members.update(members)
        self._jobs: list[str] = []

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_BOOTSTRAP:
            self._engine = fl_ctx.get_engine()
            self._engine.client_manager.is_client_disabled = lambda name: name not in self.members
            screen_messages(self._engine.server.cell.core_cell, self._admits)
        elif event_type == EventType.SYSTEM_START:
            command = link.connect(fl_ctx.get_workspace().get_root_dir())
            threading.Thread(target=self._serve, args=(command,), daemon=True).start()

    def _admits(self, message: Message) -> bool:
        """A member may send in its own name, and to the coordinator only. Others may only ask to join."""
        certified = message.get_prop(MessagePropKey.COMMON_NAME)
        if certified in (None, SERVER):  # the server's own job, on loopback
            return True
        subject = (message.get_header(MessageHeaderKey.CHANNEL), message.get_header(MessageHeaderKey.TOPIC))
        return (
            party_of(message.get_header(MessageHeaderKey.ORIGIN)) == certified
            and party_of(message.get_header(MessageHeaderKey.DESTINATION)) == SERVER
            and (certified in self.members or subject in _JOINING)
        )

    def _serve(self, command: link.Link) -> None:
        told, clock = None, Clock(0.2)
        with command, suppress(EOFError, OSError):
            while True:
                if (presence := self._presence()) != told:
                    command.send(told := presence)
                if command.poll(clock.pause()):
                    asked = command.recv()
                    assert isinstance(asked, link.StartJob)
                    self._submit(asked.sites)

    def _presence(self) -> link.Presence:
        server = self._engine.server
        present = {}
        for token, client in list(server.client_manager.clients.items()):
            if client.name in self.members and server.cell.core_cell.is_cell_connected(client.name):
                present[client.name] = token
            else:
                with suppress(AttributeError):  # which NVFlare raises if the site has just registered again
                    server.logout_client(token)
        if not self._jobs:
            return link.Presence(present, 0, "")
        with self._engine.new_context() as fl_ctx:
            meta = self._engine.get_component(SystemComponents.JOB_MANAGER).get_job(self._jobs[-1], fl_ctx).meta
        settled = len(self._jobs) - (not meta[JobMetaKey.STATUS.value].startswith("FINISHED"))
        trouble = [line for line in meta.get(JobMetaKey.JOB_DEPLOY_DETAIL.value, []) if not line.endswith(": OK")]
        return link.Presence(present, settled, "; ".join(trouble))

    def _submit(self, sites: list[str]) -> None:
        meta = job.job_meta(sites) | _SUBMITTER | {JobMetaKey.JOB_FOLDER_NAME.value: "job"}
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for path, text in job.job_files(sites).items():
                archive.writestr(f"job/{path}", text)
        with self._engine.new_context() as fl_ctx:
            created = self._engine.get_component(SystemComponents.JOB_MANAGER).create(meta, content.getvalue(), fl_ctx)
        self._jobs.append(created[JobMetaKey.JOB_ID.value])
        wake()
