"""Jobs whose messages are carried as files, and all that can happen to a file on its way."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from carried_federation import EXACT, CarriedFederation
from command_line import error, run, summary
from direct_federation import trained
from network_support import PATIENCE, make_kits

from relayforest.forest.file import read_forest
from relayforest.forest.forest import LOST_SITES


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    return make_kits(tmp_path_factory.mktemp("kits"), "abc")


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, kits):
    federation = CarriedFederation(tmp_path_factory.mktemp("simulated"), kits=kits)
    run("train", *federation.files.values(), *EXACT, "-o", federation.model())
    return trained(federation.model())


@pytest.fixture
def federation(tmp_path, kits):
    return CarriedFederation(tmp_path, kits=kits)


def sent_by(federation, party):
    """Run the party, and give its first file to carry."""
    return Path(federation.step(party)["carry"][0]["file"])


def test_own_folders_give_the_simulated_model_and_one_run_too_many_starts_nothing(federation, simulated):
    assert federation.finish() == simulated
    before = sorted(federation.home.glob("folder-*/*"))
    assert "add --restart" in federation.step("coordinator")["said"]
    assert "job that is finished" in federation.step("a")["said"]
    assert sorted(federation.home.glob("folder-*/*")) == before
    assert not any(word in path.read_bytes() for path in before for word in (b"outcome", b"visits"))
    federation.job = (*EXACT, "--trees", 3)
    assert federation.step("coordinator")["trip"] == 1
    assert federation.trip()
    assert federation.step("coordinator")["trip"] == 2


def test_a_default_job_with_weights_pays_once_though_every_answer_is_lost_once(tmp_path, kits):
    job = "--label", "outcome", "--trees", 5, "--class-weight", "balanced"
    federation = CarriedFederation(tmp_path, job, ("--weight-column", "visits"), kits, n_rows=1500)
    while not (done := federation.step("coordinator"))["finished"]:
        federation.carry(done)
        for site in (each["to"] for each in done["carry"]):
            if site == "a":
                sent_by(federation, site).unlink()
            federation.carry(federation.step(site))
    assert done["rounds"] <= 40
    forest = read_forest(federation.model())
    assert (forest.record.exact, forest.schema.names) == (False, ["age", "ward"])
    assert forest.class_scale * forest.record.shares == pytest.approx(forest.class_scale[0] * forest.record.shares[0])
    spent = [
        summary(
            "site",
            federation.kits / name,
            federation.files[name],
            "--label",
            "outcome",
            "--check",
            "--folder",
            tmp_path,
        )
        for name in "ab"
    ]
    assert spent[0]["spent"] == spent[1]["spent"] == "epsilon 8 with delta 1e-06"


def test_the_words_say_which_file_goes_to_whom(federation):
    folder, kits = federation.folder("a"), federation.kits
    once = "--folder", folder, "--once"
    text = run("coordinator", kits / "coordinator", *EXACT, "-o", federation.model(), *once).stdout
    assert f"Carry {next(folder.glob('*-to-b.sealed'))} to site b." in text
    text = run("site", kits / "a", federation.files["a"], "--label", "outcome", "--allow-exact", *once).stdout
    assert f"Carry {next(folder.glob('*-from-a.sealed'))} to the coordinator." in text
    assert "goes with --folder" in error("site", kits / "a", federation.files["a"], "--once", status=2)


def test_parties_that_watch_one_folder_need_no_nvflare_and_no_slow_part_of_scipy(federation, simulated):
    program = "import sys; sys.modules['nvflare'] = sys.modules['scipy.special'] = None; "
    program += "from relayforest.cli import main; main()"
    commands = {"coordinator": ["coordinator", federation.kits / "coordinator", *EXACT]}
    for name, file in federation.files.items():
        commands[name] = ["site", federation.kits / name, file, "--label", "outcome", *federation.terms[name]]
    with ExitStack() as stack:
        processes = []
        for name, words in commands.items():
            words = [*words, "--folder", federation.home / "share", "-o", federation.model(name)]
            processes.append(stack.enter_context(subprocess.Popen([sys.executable, "-c", program, *map(str, words)])))
            stack.callback(processes[-1].kill)
        assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    assert {trained(federation.model(name)) for name in commands} == {simulated}


def flipped(at):
    return lambda content: content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


FAULTS = [
    (lambda content: b"", "incomplete"),
    (lambda content: content[:100], "incomplete"),
    (lambda content: content[:-9], "incomplete"),
    (lambda content: content + b"\n", "altered"),
    *((flipped(at), "altered") for at in (3, 30, 45, 300, 1000, 1600, -20)),
]


def test_a_half_copied_or_altered_file_is_named_and_a_new_copy_serves(federation, simulated):
    federation.trip()
    for sender, recipient in ("coordinator", "a"), ("a", "coordinator"):
        original = sent_by(federation, sender)
        for spoil, word in FAULTS:
            (federation.folder(recipient) / original.name).write_bytes(spoil(original.read_bytes()))
            done = federation.step(recipient)
            assert f"Cannot use {original.name}" in done["said"]
            assert word in done["said"]
            assert done.get("trip", 2) == 2
            assert not list(federation.folder(recipient).glob("*-02-answer-from-a*" if recipient == "a" else "*-03-*"))
        shutil.copy(original, federation.folder(recipient))
    assert federation.finish() == simulated


def test_repeated_late_and_misplaced_files_are_named_and_change_nothing(federation):
    first, _, for_c = map(Path, federation.carry(federation.step("coordinator")))
    answer = sent_by(federation, "a")
    content = answer.read_bytes()
    shutil.copy(first, federation.folder("a") / "copy")
    shutil.copy(for_c, federation.folder("a"))
    said = federation.step("a")["said"]
    assert "answered already" in said
    assert "A repeat" in said
    assert f"{for_c.name}. Meant for site c" in said
    assert answer.read_bytes() == content
    assert (federation.kits / "a/sent.log").read_text().count(" OfferKey. ") == 1

    federation.trip()
    federation.trip()
    for party, late, content in ("a", first, first.read_bytes()), ("coordinator", answer, answer.read_bytes()):
        shutil.rmtree(federation.folder(party))
        federation.folder(party).mkdir()
        (federation.folder(party) / late.name).write_bytes(content)
        assert f"{late.name}. A repeat or a late copy" in federation.step(party)["said"]
    assert not federation.step("a")["carry"]


def test_answers_may_come_on_one_stick_after_another(federation):
    federation.carry(federation.step("coordinator"))
    for name, left in ("b", "ac"), ("a", "c"), ("c", "abc"):
        shutil.rmtree(federation.folder("coordinator"))
        federation.folder("coordinator").mkdir()
        federation.carry(federation.step(name))
        done = federation.step("coordinator")
        assert [each["to"] for each in done["carry"]] == list(left)
        assert all(Path(each["file"]).exists() for each in done["carry"])
    assert done["trip"] == 2


def test_a_lost_answer_is_written_again(federation):
    federation.carry(federation.step("coordinator"))
    (answer := sent_by(federation, "a")).unlink()
    assert sent_by(federation, "a") == answer
    answer.write_bytes(answer.read_bytes()[:-5])
    assert "written again" in federation.step("a")["said"]
    assert summary("inspect", answer, "--kit", federation.kits / "a")["kind"] == "answer"


@pytest.mark.parametrize(("same_kits", "word"), [(True, "From another job"), (False, "other kits")])
def test_the_files_of_another_job_do_not_displace_this_one(federation, kits, tmp_path_factory, same_kits, word):
    federation.trip()
    other = CarriedFederation(tmp_path_factory.mktemp("other"), kits=kits if same_kits else None)
    other.trip()
    for party in "a", "coordinator":
        shutil.copytree(other.folder(party), federation.folder(party), dirs_exist_ok=True)
        assert word in federation.step(party)["said"]
    federation.trip()
    assert federation.step("coordinator")["trip"] == 3
    assert (federation.kits / "a/sent.log").read_text().count("Joined run") == 1
    assert bool(federation.step("a", "--restart")["carry"]) == same_kits


def test_a_restart_at_the_coordinator_replaces_the_job_at_the_sites(federation):
    federation.trip()
    federation.job = (*EXACT, "--trees", 3)
    assert "n_estimators was 5, not 3" in federation.step("coordinator", status=1)["said"]
    federation.step("coordinator", "--restart")
    federation.trip()
    assert federation.step("coordinator")["trip"] == 2


def test_a_refusal_is_carried_and_the_job_goes_on_once_the_site_consents(federation):
    terms, federation.terms["b"] = federation.terms["b"], ()
    federation.trip()
    (refusal,) = federation.folder("b").glob("*refusal*")
    assert "--allow-exact" in run("inspect", refusal, "--kit", federation.kits / "b").stdout
    assert "Site 'b' refused" in federation.step("coordinator", status=1)["said"]
    assert [each["to"] for each in federation.step("coordinator")["carry"]] == ["b"]
    federation.terms["b"] = terms
    federation.carry(federation.step("b"))
    assert federation.step("coordinator")["trip"] == 2


def test_a_job_goes_on_without_a_site_whose_time_is_up(federation):
    federation.terms = dict.fromkeys("abc", ("--allow-exact", "--allow-unmasked"))
    federation.carry(federation.step("coordinator"))
    for name in "ab":
        federation.carry(federation.step(name))
    federation.job = (*EXACT, "--min-sites", 2)
    assert "Site 'c' is lost" in federation.step("coordinator", "--timeout", 0.001)["said"]
    federation.carry(federation.step("c"))
    assert "late copy" in federation.step("coordinator")["said"]
    del federation.files["c"]
    federation.finish()
    assert read_forest(federation.model()).section(LOST_SITES, list[str]) == ["c"]


def test_inspect_shows_each_answer_to_its_two_ends_alone(tmp_path, kits):
    federation = CarriedFederation(tmp_path, (*EXACT, "--floor", 20), kits=kits)
    federation.finish()
    answers, kit = sorted(federation.folder("a").glob("*answer*")), federation.kits / "a"
    text = run("inspect", answers[0], "--kit", kit).stdout
    assert all(word in text for word in ("'ward'", "'east'", "has this very answer", "--numbers"))
    assert "Only the coordinator and site a" in error("inspect", answers[0], "--kit", federation.kits / "b")
    assert "not a file that relayforest wrote" in error("inspect", federation.files["a"], "--kit", kit)
    log, n_masked = (kit / "sent.log").read_text(), 0
    for answer in answers:
        shown = summary("inspect", answer, "--kit", kit, "--numbers")
        assert all(part in log for part in shown["discloses"].split("\n\nA first answer also holds this. "))
        if "is masked" in shown["discloses"]:
            n_masked += 1
            assert set(shown["without_masks"]) == {"cells", "values"}
        at_coordinator = summary("inspect", answer, "--kit", federation.kits / "coordinator", "--numbers")
        assert at_coordinator["in_the_file"] == shown["in_the_file"]
        assert "without_masks" not in at_coordinator
    assert n_masked
    for incoming in federation.folder("a").glob("*-to-a.sealed"):
        shown = json.loads(run("inspect", incoming, "--kit", kit, "--json", "--numbers").stdout)
        assert (shown["to"], "outcome" in shown["texts"]) == ("a", True)


def test_an_older_coordinators_kit_is_told_how_to_get_the_certificates(federation):
    shutil.rmtree(federation.kits / "coordinator/members")
    assert federation.step("coordinator")["carry"]
    os.rename(federation.kits / "authority", federation.home / "safe")
    assert "federation renew" in federation.step("coordinator", status=1)["said"]
    os.rename(federation.home / "safe", federation.kits / "authority")
    run("federation", "renew", federation.kits, "coordinator")
    os.rename(federation.kits / "authority", federation.home / "safe")
    assert federation.trip()
