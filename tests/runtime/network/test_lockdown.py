"""One real site, and a real NVFlare server that asks it for what it must not give."""

import io
import json
import os
import tempfile
import threading
import uuid
import zipfile
from multiprocessing.connection import Listener
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("nvflare")

from command_line import error, summary
from direct_federation import DirectFederation, write_patients
from network_support import PATIENCE, Echo, make_kits, processes_using, wait_until
from nvflare.apis.shareable import Shareable
from nvflare.fuel.utils.fobs.datum import Datum
from nvflare.private.admin_defs import Message
from nvflare.private.defs import RequestHeader, SysCommandTopic, TrainingTopic

from relayforest.errors import Refusal
from relayforest.runtime.network import NetworkError, carrier, job, site_end
from relayforest.runtime.network.probe import probe
from relayforest.runtime.parties import envelopes
from relayforest.runtime.parties.kits import hold_state, open_kit

pytestmark = pytest.mark.network

CLIENT_CONFIG = "config/config_fed_client.json"


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    kits = make_kits(tmp_path_factory.mktemp("kits"), "a")
    (kits / "a" / "local").mkdir()  # a kit's own policy counts for nothing
    (kits / "a" / "local" / "authorization.json").write_text('{"permissions": {"lead": "any"}}')
    site_kit, server_kit = open_kit(kits / "a", coordinator=False), open_kit(kits / "coordinator", coordinator=True)
    echo, heard = Echo(), []
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory() as short_path,
        Listener(f"{short_path}/sender") as listener,
        hold_state(site_kit.folder) as site_state,
        hold_state(server_kit.folder) as server_state,
    ):
        write = carrier.write_server_workspace

        def write_with_sender(kit, workspace):
            write(kit, workspace)
            path = workspace / "local" / "resources.json"
            resources = json.loads(path.read_text())
            sender = {"id": "sender", "path": "misbehaving_server.Sender", "args": {"address": listener.address}}
            path.write_text(json.dumps(resources | {"components": [*resources["components"], sender]}))

        patch.setattr(carrier, "write_server_workspace", write_with_sender)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        site = threading.Thread(target=site_end.serve, args=(site_kit, site_state, echo, heard.append), daemon=True)
        site.start()
        with carrier.own_carrier(server_kit, server_state, print) as ours:
            assert ours.exchange({"a": b"hello"}, PATIENCE) == {"a": b"hello"}
            sender = listener.accept()

            def send(channel, topic, payload, to_job=False, timeout=PATIENCE):
                sender.send((to_job, channel, topic, payload, timeout))
                return sender.recv()

            workspace = site_state / "engine"
            yield SimpleNamespace(send=send, heard=heard, carrier=ours, kits=kits, workspace=workspace, echo=echo)
            assert ours.exchange({"a": b"still there"}, PATIENCE) == {"a": b"still there"}
            echo.finished = True
        site.join(PATIENCE)
    wait_until(lambda: not processes_using(kits), "every engine to end")


def command(federation, topic, body="", **headers):
    """As the server's administration sends it, but without asking the site to check its policy."""
    message = Message(topic, body)
    message.set_headers(headers)
    return federation.send("admin", topic, message)[1]


def deploy(federation, files, job_id=None, meta=None):
    app = io.BytesIO()
    with zipfile.ZipFile(app, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in (job.APP_FILES | files).items():
            archive.writestr(path, json.dumps(content))
    job_id = job_id or str(uuid.uuid4())
    headers = {
        RequestHeader.JOB_ID: job_id,
        RequestHeader.APP_NAME: "app",
        RequestHeader.JOB_META: {"name": "job"} | (meta or {}),
    }
    return command(federation, TrainingTopic.DEPLOY, app.getvalue(), **headers), federation.workspace / job_id


def with_executor(executor):
    return {CLIENT_CONFIG: {"format_version": 2, "executors": [{"tasks": ["relayforest"], "executor": executor}]}}


def test_our_job_is_taken_without_what_its_description_adds(federation):
    reply, folder = deploy(federation, {}, meta={"byoc": True, "stats_pool_config": {"save_pools": ["*"]}})
    assert "deployed" in reply
    assert json.loads((folder / "meta.json").read_text()) == {"name": "job", "job_id": folder.name}


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"custom/extra.py": "pass"}, "brings code or files"),
        ({"config/config_fed_client.conf": "a = 1"}, "brings code or files"),
        ({"../outside.json": {}}, "brings code or files"),
        (with_executor({"path": "nvflare.app_common.np.np_trainer.NPTrainer"}), "other classes or arguments"),
        (with_executor({"path": job.EXECUTOR, "args": {"floor": 1}}), "other classes or arguments"),
        ({CLIENT_CONFIG: " " * 10_000_000}, "larger than"),
    ],
)
def test_any_other_job_is_refused_at_both_ends(federation, files, reason):
    federation.heard.clear()
    reply, folder = deploy(federation, files)
    assert reason in reply
    assert not folder.exists()
    wait_until(lambda: any(reason in line for line in federation.heard), federation.heard)


def test_a_job_id_cannot_name_a_folder(federation):
    assert "no valid id" in deploy(federation, {}, job_id="startup")[0]
    assert (federation.workspace / "startup" / "fed_client.json").exists()


@pytest.mark.parametrize(
    "topic",
    [
        SysCommandTopic.SHELL,
        SysCommandTopic.SYS_INFO,
        SysCommandTopic.REPORT_ENV,
        SysCommandTopic.CONFIGURE_SITE_LOG,
        TrainingTopic.DELETE_RUN,
        TrainingTopic.SHUTDOWN,
    ],
)
def test_no_file_or_fact_about_the_machine_is_served(federation, topic):
    reply = command(federation, topic, "cat local/resources.json")
    assert "not part of running a job" in reply
    assert "class_allow_list" not in reply


def test_the_deserialiser_builds_no_file_reference(federation, tmp_path):
    (tmp_path / "note.txt").write_text("planted text")
    datum = Datum.file_datum(str(tmp_path / "note.txt"))

    def ask(cookie, timeout):
        request = Shareable({"data": b""})
        request.set_peer_props({"from": "server"})
        request.add_cookie("echo", cookie)
        return federation.send("aux_communication", "relayforest", request, to_job=True, timeout=timeout)

    assert "crumb" in ask("crumb", PATIENCE)[1]  # NVFlare echoes a cookie
    assert ask({"__fobs_type__": "nvflare.fuel.utils.fobs.datum.Datum", "__fobs_data__": {}}, 2)[0] != "ok"
    assert ask(datum, 2)[0] != "ok"
    log = federation.workspace / "engine.log"
    wait_until(lambda: "may not hold nvflare.fuel.utils.fobs.datum.Datum" in log.read_text())
    wait_until(lambda: "may not hold a file" in log.read_text())


@pytest.mark.parametrize("to_job", [False, True])
def test_network_diagnostics_get_no_answer(federation, to_job):
    assert federation.send("_net_manager", "config_vars", None, to_job, timeout=2)[0] != "ok"


def test_the_server_cannot_command_a_job_past_its_site(federation):
    assert federation.send("client_command", "check_status", Shareable(), to_job=True, timeout=2)[0] != "ok"


def test_a_message_larger_than_a_chunk_arrives_whole(federation):
    large = os.urandom(20_000_000)
    assert federation.carrier.exchange({"a": large}, PATIENCE)["a"] == large


def test_a_lower_floor_and_bad_messages_are_refused_at_both_ends(federation, tmp_path, monkeypatch):
    direct = DirectFederation(tmp_path, "a")
    monkeypatch.setattr(federation.echo, "respond", direct.sites["a"].respond)
    with pytest.raises(Refusal, match="floor is 3 rows, and the job's is 2"):
        direct.coordinator(min_samples_leaf=2).compute(federation.carrier)
    assert "floor is 3 rows" in direct.heard[-1]
    monkeypatch.setattr(envelopes, "MAX_MESSAGE_BYTES", 1000)
    for message, reason in (b"\xc1 no message", "malformed message"), (bytes(1001), "larger than the limit"):
        reply = federation.carrier.exchange({"a": message}, PATIENCE)["a"]
        assert reason in envelopes.unseal(reply, envelopes.Refused, "a").reason
        assert reason in direct.heard[-1]


def test_a_site_listens_on_loopback_only_and_opens_one_connection(federation):
    port = open_kit(federation.kits / "a", coordinator=False).card.port
    sockets = [each for process in processes_using(federation.workspace) for each in process.net_connections()]
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
    assert sum(each.raddr.port == port for each in sockets if each.raddr) == 1


def test_a_site_trusts_no_coordinator_of_another_federation(federation, tmp_path):
    port = open_kit(federation.kits / "a", coordinator=False).card.port
    with pytest.raises(NetworkError, match="another federation"):
        probe(open_kit(make_kits(tmp_path, "a", port) / "a", coordinator=False))


def test_the_coordinator_takes_no_certificate_of_another_federation(federation, tmp_path):
    ours = open_kit(federation.kits / "a", coordinator=False)
    probe(ours)
    stranger = open_kit(make_kits(tmp_path, "a", ours.card.port) / "a", coordinator=False)
    (stranger.folder / "authority.crt").write_bytes((ours.folder / "authority.crt").read_bytes())
    with pytest.raises(NetworkError, match="does not answer"):
        probe(stranger)


def test_a_site_that_was_removed_is_told_so(federation):
    from relayforest.runtime.parties.authority import Authority

    authority = Authority(federation.kits)
    authority.add(["gone"], [], 365)
    authority.remove(["gone"])
    kit = open_kit(federation.kits / "gone", coordinator=False)
    table = write_patients(federation.kits / "rows.csv", 0)
    assert summary("site", federation.kits / "a", table, "--label", "outcome", "--check")["admitted"]
    assert "does not admit site gone" in error("site", kit.folder, table, "--label", "outcome", "--check")
    with hold_state(kit.folder) as state, pytest.raises(NetworkError, match="does not admit site gone"):
        site_end.serve(kit, state, Echo(), print)
