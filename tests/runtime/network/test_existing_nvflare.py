"""Our job on an installation that NVFlare's own tools made, changed as docs/coordinator.md says, and to wait less."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

pytest.importorskip("nvflare")

import psutil
from command_line import run
from direct_federation import trained, write_patients
from network_support import PATIENCE, reserved_port, wait_until
from nvflare.fuel.flare_api.flare_api import new_secure_session

from relayforest.runtime.network import job
from relayforest.runtime.network.loopback import running_command

pytestmark = pytest.mark.network

SITES, ADMIN = "abc", "admin@example.org"
BUILDERS = "workspace.WorkspaceBuilder", "static_file.StaticFileBuilder", "cert.CertBuilder"


def provision(folder):
    parties = [
        {"name": "localhost", "type": "server", "fed_learn_port": reserved_port()},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": name, "type": "client"} for name in SITES),
    ]
    project = {
        "api_version": 3,
        "name": "existing",
        "participants": [party | {"org": "trial"} for party in parties],
        "builders": [{"path": f"nvflare.lighter.impl.{name}"} for name in BUILDERS],
    }
    (folder / "project.yml").write_text(json.dumps(project))
    subprocess.run([sys.executable, "-m", "nvflare.cli", "provision", "-p", "project.yml"], cwd=folder, check=True)
    return folder / "workspace" / "existing" / "prod_00"


@contextmanager
def running_nvflare(workspace, role, allowed):
    resources = json.loads((workspace / "local/resources.json.default").read_text().replace("/tmp/nvflare", "store"))
    resources["class_allow_list"].append(allowed)
    for component in resources["components"]:
        if component["id"] == "job_scheduler":  # which would wait ten seconds before it tries a job again
            component["args"] |= {"min_schedule_interval": 0.5, "max_schedule_interval": 1, "max_schedule_count": 1000}
    text = json.dumps(resources).replace('"store/', f'"{workspace}/store/')
    (workspace / "local/resources.json").write_text(text)
    program = [sys.executable, "-m", f"nvflare.private.fed.app.{role}.{role}_train", "-m", workspace]
    settings = ["secure_train=true", f"uid={workspace.name}", "org=trial", "config_folder="]
    with (
        open(workspace / "output.txt", "w") as output,
        psutil.Popen([*program, "-s", f"fed_{role}.json", "--set", *settings], stdout=output, stderr=output) as engine,
    ):
        try:
            yield
        finally:
            for process in [*engine.children(recursive=True), engine]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_an_existing_installation_gives_the_simulated_model(tmp_path):
    kits, options = provision(tmp_path), ["--label", "outcome", "--seed", 1]
    files = {name: write_patients(tmp_path / f"{name}.csv", seed) for seed, name in enumerate(SITES)}
    run("train", *files.values(), *options, "--exact", "--trees", 5, "-o", tmp_path / "simulated.forest")
    run("federation", "job", "--sites", ",".join(SITES), "-o", tmp_path / "job")
    server = kits / "localhost"
    with ExitStack() as stack:
        stack.enter_context(running_nvflare(server, "server", job.CONTROLLER))
        wait_until(lambda: "Server started" in (server / "output.txt").read_text())  # a client soon gives up
        words = [
            "coordinator",
            server,
            "--attach",
            "--sites",
            ",".join(SITES),
            "--exact",
            "--trees",
            5,
            "-o",
            tmp_path / "m",
        ]
        commands = [stack.enter_context(running_command([*words, *options], tmp_path / "commands.txt"))]

        def start_site(name):
            stack.enter_context(running_nvflare(kits / name, "client", job.EXECUTOR))
            words = ["site", kits / name, files[name], "--attach", name, "--allow-exact"]
            commands.append(stack.enter_context(running_command([*words, *options], tmp_path / "commands.txt")))

        for name in SITES[:-1]:
            start_site(name)
        for name in SITES[:-1]:
            wait_until(lambda name=name: "Successfully registered" in (kits / name / "output.txt").read_text())
        session = new_secure_session(ADMIN, str(kits / ADMIN), timeout=PATIENCE)
        stack.callback(session.close)
        job_id = session.submit_job(str(tmp_path / "job"))
        wait_until(lambda: session.get_job_meta(job_id).get("schedule_history"), pause=0.5)
        assert session.get_job_meta(job_id)["status"] == "SUBMITTED"  # it waits for the last site
        start_site(SITES[-1])
        assert [command.wait(PATIENCE) for command in commands] == [0] * 4, (tmp_path / "commands.txt").read_text()
        wait_until(lambda: session.get_job_meta(job_id)["status"] == "FINISHED:COMPLETED", pause=0.5)
    assert trained(tmp_path / "m") == trained(tmp_path / "simulated.forest")
