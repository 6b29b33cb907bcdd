"""Starts a job's process as NVFlare would, but locked down, in its parent's process group, and without a shell."""

import os
import signal
import subprocess
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_launcher_spec import JobLauncherSpec, JobProcessArgs, add_launcher
from nvflare.app_common.job_launcher.process_launcher import ProcessHandle
from nvflare.utils import job_launcher_utils

from relayforest.runtime.network.engine.spare import start_spare
from relayforest.runtime.network.process import engine_command


class _Handle(ProcessHandle):
    def terminate(self) -> None:
        if self.adapter.poll() is None:
            os.kill(self.adapter.pid, signal.SIGKILL)  # NVFlare would end the whole group


class JobLauncher(JobLauncherSpec):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.BEFORE_JOB_LAUNCH:
            add_launcher(self, fl_ctx)

    def launch_job(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> ProcessHandle:
        given = fl_ctx.get_prop(FLContextKey.JOB_PROCESS_ARGS)
        at_site = self._role == "site-job"
        listed = job_launcher_utils.get_client_job_args if at_site else job_launcher_utils.get_server_job_args
        names = listed(include_exe_module=False, include_set_options=False)
        arguments = [str(word) for name in names if name in given for word in given[name]]
        arguments += ["--set", *given[JobProcessArgs.OPTIONS][1].split()]
        environment = os.environ | job_launcher_utils.get_credential_env(given)
        if spare := start_spare([self._role, *arguments], environment):
            return _Handle(pid=spare)
        return _Handle(subprocess.Popen(engine_command(self._role, arguments), env=environment))
