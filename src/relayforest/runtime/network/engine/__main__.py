"""One of NVFlare's four processes, locked down before it starts: a site, the server, or a job at either."""

import gc
import os
import signal
import sys
import threading
from functools import partial
from importlib import import_module

from relayforest.runtime.network.process import NOT_ADMITTED

_PROGRAMS = {
    "site": "nvflare.private.fed.app.client.client_train",
    "site-job": "nvflare.private.fed.app.client.worker_process",
    "server": "nvflare.private.fed.app.server.server_train",
    "server-job": "nvflare.private.fed.app.server.runner_process",
}


def _end_with_the_command() -> None:
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _end_if_not_admitted() -> None:
    """NVFlare swallows the reason why a registration failed, and the command would try again for ever."""
    from nvflare.apis.fl_exception import FLCommunicationError
    from nvflare.private.fed.authenticator import Authenticator

    authenticate = Authenticator.authenticate

    def authenticate_or_end(*arguments: object, **named: object) -> object:
        try:
            return authenticate(*arguments, **named)
        except FLCommunicationError as error:
            if "is disabled" in str(error.__context__):
                os._exit(NOT_ADMITTED)
            raise

    Authenticator.authenticate = authenticate_or_end


def _send_replies_once() -> None:
    """NVFlare would queue a reply again every five seconds until it has arrived, which chokes a slow link.

    Nothing is lost on a connection that holds, and after one that breaks the coordinator asks again.
    """
    from nvflare.fuel.f3.stream_cell import StreamCell

    send = StreamCell.send_blob
    StreamCell.send_blob = lambda *arguments, reliable=None, **named: send(*arguments, **named)


def _keep_the_name_as_text() -> None:
    """NVFlare would read the name of a site such as `f`, `no` or `01` as a truth value or a number."""
    from nvflare.fuel.utils.argument_utils import parse_var, parse_vars
    from nvflare.private.fed.app import fl_conf
    from nvflare.private.fed.app.client import client_train

    def parse_but_the_name(items: list[str]) -> dict[str, object]:
        return parse_vars(items) | dict(parse_var(item) for item in items if item.startswith("uid="))

    vars(fl_conf)["parse_vars"] = vars(client_train)["parse_vars"] = parse_but_the_name


def main() -> None:
    gc.disable()  # imports leave no garbage
    from nvflare.fuel.f3.mpm import MainProcessMonitor

    from relayforest.runtime.network.engine import lockdown, polling, spare

    lockdown.leave_out_unused_parts()
    if (role := sys.argv[1]) in ("site", "server"):
        for either in role, f"{role}-job":
            import_module(_PROGRAMS[either])
        gc.freeze()
        if not spare.fork_spare() and not os.read(0, 1):  # see `process.release`
            return
    gc.enable()
    threading.Thread(target=_end_with_the_command, daemon=True).start()
    program = import_module(_PROGRAMS[role := sys.argv.pop(1)])
    polling.shorten_sleeps(role.startswith("site"))
    arguments = program.parse_arguments()
    lockdown.restrict_deserialiser()
    _send_replies_once()
    if role.startswith("site"):
        lockdown.lock_site(arguments.workspace, is_job=role == "site-job")
        _end_if_not_admitted()
        _keep_the_name_as_text()
    elif role == "server":
        from relayforest.runtime.network.engine.dispatcher import answer_checks

        answer_checks()
        vars(program)["create_admin_server"] = partial(program.create_admin_server, enable_hci=False)  # no logins

    run_dir = os.path.join(arguments.workspace, getattr(arguments, "job_id", ""))
    os._exit(
        MainProcessMonitor.run(partial(program.main, arguments), run_dir, shutdown_grace_time=0, cleanup_grace_time=1)
        or 0
    )


main()
