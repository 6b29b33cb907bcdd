"""The commands as users run them: real processes, real NVFlare, and TLS on loopback."""

import re
import shutil
import signal
import socket
from contextlib import ExitStack

import pytest

pytest.importorskip("nvflare")

from command_line import error, run, summary
from direct_federation import trained, write_patients
from network_support import PATIENCE, make_kits, processes_using, reserved_port, wait_until

from relayforest.errors import MissingExtraError
from relayforest.forest.file import read_forest
from relayforest.runtime import network
from relayforest.runtime.network import NetworkError, loopback
from relayforest.runtime.network.loopback import running_command
from relayforest.runtime.parties.kits import read_card


@pytest.fixture
def kits(tmp_path):
    return make_kits(tmp_path / "kits", "ab")


def test_check_shows_what_would_leave_and_sends_nothing(kits, tmp_path):
    table = write_patients(tmp_path / "a.csv", 0)
    table.write_text(table.read_text() + "50,isolation,1,maybe\n")
    shown = summary("site", "--check", kits / "a", table, "--label", "outcome", "--drop", "visits")
    assert [(one["name"], one["levels"], one["levels_withheld"]) for one in shown["columns"]] == [
        ("age", [], 0),
        ("ward", ["east", "north", "west"], 1),
    ]
    assert (shown["classes"], shown["reached"]) == (["no", "yes"], False)
    text = run("site", "--check", kits / "a", table, "--label", "outcome", "--verbose").stdout
    assert shown["certificate_ends"] in text
    assert not (kits / "a" / "state").exists()


def test_mistakes_are_reported_before_any_connection(kits, tmp_path):
    table, job = write_patients(tmp_path / "a.csv", 0), ["--label", "outcome", "-o", tmp_path / "m.forest"]
    assert "no column 'outcom'" in error("site", kits / "a", table, "--label", "outcom")
    assert "no column 'weight'" in error("site", kits / "a", table, *job[:2], "--columns", "age,weight")
    assert "also an input" in error("site", kits / "a", table, *job[:2], "-o", table)
    assert "needs a site's" in error("site", kits / "coordinator", table)
    assert "no site 'x'" in error("coordinator", kits / "coordinator", *job, "--sites", "a,x")
    assert "--min-sites is 3" in error("coordinator", kits / "coordinator", *job, "--min-sites", 3)
    with socket.create_server(("127.0.0.1", read_card(kits / "a").port)):
        assert "Address already in use" in error("coordinator", kits / "coordinator", *job)


@pytest.mark.network
def test_the_demo_on_loopback_trains_at_real_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(loopback, "free_port", reserved_port)
    run("demo", "--seed", 3, "-o", tmp_path, "--network")
    forest = read_forest(tmp_path / "model.forest")
    assert (forest.n_sites, forest.record.simulated, forest.record.masked) == (4, False, True)


@pytest.mark.network
def test_sites_whose_names_look_like_other_values_describe_a_cohort(tmp_path):
    names = ["f", "01", "no"]
    kits = make_kits(tmp_path / "kits", names)
    study = tmp_path / "study.toml"
    study.write_text('label = "outcome"\nexact_cohort = true\n')
    job = ["--study", study, "--cohort", "-o", tmp_path / "cohort.html", "--csv", tmp_path / "cohort.csv"]
    commands = {"coordinator": ["coordinator", kits / "coordinator", *job]} | {
        name: ["site", kits / name, write_patients(tmp_path / f"{name}.csv", seed, 300), "--study", study]
        for seed, name in enumerate(names)
    }
    with ExitStack() as stack:
        parties = [stack.enter_context(running_command(commands[name], tmp_path / f"{name}.txt")) for name in commands]
        assert [party.wait(PATIENCE) for party in parties] == [0] * 4, (tmp_path / "coordinator.txt").read_text()
    assert "(people),analysed,all,count,900," in (tmp_path / "cohort.csv").read_text()


@pytest.mark.network
def test_a_run_survives_every_kind_of_stop(kits, tmp_path):
    """Site c also takes the route on which its key never leaves it."""
    homes = {"a": kits / "a", "b": kits / "b", "c": tmp_path / "c", "coordinator": kits / "coordinator"}
    run("federation", "request", "c", "-o", homes["c"])
    run("federation", "add", kits, "--request", homes["c"] / "c.csr")
    shutil.copytree(kits / "c", homes["c"], dirs_exist_ok=True)
    files = {name: write_patients(tmp_path / f"{name}.csv", seed, 1000) for seed, name in enumerate("abc")}
    job = ["--label", "outcome", "--exact", "--seed", 1, "--trees", 50]
    run("train", *files.values(), *job, "-o", tmp_path / "simulated.forest")

    def output(name):
        return (tmp_path / f"{name}.txt").read_text()

    def start(name, *more):
        if name == "coordinator":
            words = ["coordinator", homes[name], *job, "-o", tmp_path / "m.forest", *more]
        else:
            words = ["site", homes[name], files[name], "--allow-exact", "--seed", 1, "--label", "outcome"]
            words += ["-o", tmp_path / f"{name}.forest"]
        return stack.enter_context(running_command(words, tmp_path / f"{name}.txt"))

    def stall_a():
        """A few rounds on. The run then stands in the middle of a round for as long as the test needs."""
        records = homes["a"] / "state" / "run"
        wanted = len(list(records.glob("round-*"))) + 4
        wait_until((records / f"round-{wanted}").exists, lambda: output("coordinator"), pause=0.005)
        a.send_signal(signal.SIGSTOP)

    def assert_gone(name):
        wait_until(lambda: not processes_using(homes[name]), f"the processes of {name} to end")

    with ExitStack() as stack:
        coordinator, a, b = start("coordinator"), start("a"), start("b")
        wait_until(lambda: "Site b has joined" in output("coordinator"), lambda: output("b"))
        assert summary("site", "--check", homes["c"], files["c"], "--label", "outcome")["reached"]
        c = start("c")

        stall_a()
        b.kill()
        assert_gone("b")
        b = start("b")
        a.send_signal(signal.SIGCONT)

        stall_a()
        coordinator.kill()
        assert_gone("coordinator")
        assert start("coordinator", "--timeout", 2).wait(PATIENCE) == 1
        assert re.search("Error: Sites? 'a'.* did not join within 2 seconds", output("coordinator"))
        a.send_signal(signal.SIGCONT)

        coordinator = start("coordinator")
        stall_a()
        coordinator.send_signal(signal.SIGINT)
        assert coordinator.wait(PATIENCE) == 130
        assert_gone("coordinator")
        a.send_signal(signal.SIGCONT)

        assert start("coordinator").wait(PATIENCE) == 0, output("coordinator")
        assert [site.wait(PATIENCE) for site in (a, b, c)] == [0, 0, 0]
    for name in homes:
        assert_gone(name)
        assert "Traceback" not in output(name)
    assert output("coordinator").count("Resuming after round") == 3
    for name in "mabc":
        assert trained(tmp_path / f"{name}.forest") == trained(tmp_path / "simulated.forest")


def test_no_engine_but_the_reviewed_one_is_run(monkeypatch):
    def missing(name):
        raise network.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(network.metadata, "version", lambda name: "2.9.1")
    with pytest.raises(NetworkError, match=r"nvflare==2\.9\.0"):
        network.require_engine()
    monkeypatch.setattr(network.metadata, "version", missing)
    with pytest.raises(MissingExtraError, match="network"):
        network.require_engine()
