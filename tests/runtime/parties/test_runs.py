"""Jobs between a coordinator and sites: the sites' terms, their records, and every way to stop and resume."""

import gzip
import json
import os

import msgspec
import pytest
from command_line import run
from direct_federation import SEED, DirectFederation, Stopped, trained, write_patients
from network_support import PATIENCE

import relayforest
from relayforest.data.options import ReadOptions
from relayforest.diagnostics.sections import OUT_OF_BAG, OutOfBag
from relayforest.errors import DataError, Notice, ProtocolError, Refusal, RelayForestError, SettingsError
from relayforest.evaluation.results import TEST, Evaluation
from relayforest.forest.file import read_forest
from relayforest.forest.forest import LOST_SITES
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.protocol.schema.columns import Describe
from relayforest.protocol.schema.edges import OwnEdges
from relayforest.protocol.wire.codec import RequestWriter
from relayforest.runtime.parties import PartyError, envelopes
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, seal, unseal
from relayforest.runtime.parties.journal import CheckpointError
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.settings import Settings


@pytest.fixture
def federation(tmp_path):
    return DirectFederation(tmp_path)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    files = DirectFederation(folder).files.values()
    run("train", *files, "--label", "outcome", "--exact", "--trees", 5, "--seed", SEED, "-o", folder / "m.forest")
    return trained(folder / "m.forest")


def ask(federation, request, step=0):
    """Send site a one request of the test's own choosing."""
    job = TrainingJob("outcome", Settings(), federation.names)
    sealed = seal(Ask("0" * 16, step, RequestWriter().write(request), job))
    return unseal(federation.sites["a"].respond(sealed), Answer | Refused, "a")


def test_every_site_gets_the_simulated_model_and_no_record_is_left(federation, simulated):
    assert trained(federation.train()) == simulated
    for name, site in federation.sites.items():
        assert site.finished
        assert trained(federation.folder / name / "model.forest") == simulated
    assert not list(federation.folder.glob("*/*/head"))


def test_without_a_seed_a_site_has_a_secret_that_outlasts_a_restart(federation, simulated):
    federation.start("a", seed=None)
    federation.stop_at(14)
    assert (federation.folder / "a/run/head").stat().st_mode & 0o077 == 0
    federation.start("a", seed=None)
    assert trained(federation.train()) != simulated


def test_the_coordinator_may_stop_again_and_again(federation, simulated):
    for _ in range(6):
        federation.stop_at(4)
    assert trained(federation.train()) == simulated
    assert trained(federation.folder / "a/model.forest") == simulated


def test_a_site_may_restart_in_every_round(federation, simulated):
    federation.before_round = lambda count: count % 2 and federation.start("b")
    assert trained(federation.train()) == simulated


def test_a_request_that_arrives_twice_does_no_harm(federation, simulated):
    respond = federation.sites["b"].respond
    federation.sites["b"].respond = lambda data: (federation.exchanges % 2 and respond(data), respond(data))[1]
    assert trained(federation.train()) == simulated


def test_a_seed_that_was_drawn_is_kept(federation):
    federation.stop_at(14, random_state=None)
    drawn = federation.coordinator(random_state=None).job.settings.random_state
    assert federation.train(random_state=None).settings.random_state == drawn


def test_a_site_that_stays_away_is_named_and_the_run_resumes(federation, simulated):
    federation.before_round = lambda count: count == 15 and federation.away.add("b")
    with pytest.raises(RelayForestError, match=r"Site 'b' did not answer.*to resume"):
        federation.train()
    federation.away.add("c")
    with pytest.raises(RelayForestError, match=r"Sites 'b', 'c' did not join"):
        federation.train()
    federation.away.clear()
    assert trained(federation.train()) == simulated


def test_with_min_sites_the_run_goes_on_and_the_model_says_so(tmp_path):
    federation = DirectFederation(tmp_path, "abcd")
    federation.away.add("c")
    with pytest.warns(Notice, match="Site 'c' is lost"):
        forest = federation.train(min_sites=3)
    assert (forest.n_sites, forest.section(LOST_SITES, list[str])) == (3, ["c"])
    assert json.loads(run("describe", tmp_path / "a/model.forest", "--json").stdout)["sites_lost"] == ["c"]


def test_a_site_that_misses_the_model_costs_nothing_else(federation, simulated):
    coordinator = federation.coordinator()
    forest = coordinator.compute(federation)
    federation.away.add("b")
    with pytest.warns(Notice, match="Site 'b' has not confirmed"):
        coordinator.hand_over(federation, forest)
    assert trained(federation.folder / "c/model.forest") == simulated


def test_changed_settings_are_named(federation, simulated):
    federation.stop_at(5, n_estimators=6)
    with pytest.raises(CheckpointError, match=r"n_estimators was 6, not 5.*--restart"):
        federation.train()
    assert trained(federation.train(restart=True)) == simulated


def test_changed_data_are_noticed_at_the_site(federation, simulated):
    federation.stop_at(5)
    original = federation.files["b"].read_text()
    federation.files["b"].write_text(original.replace("east", "west", 1))
    with pytest.raises(Refusal, match="Site 'b' refused: The site's data have changed"):
        federation.train()
    federation.files["b"].write_text(original.replace(",", ";"))
    assert trained(federation.train()) == simulated


def test_a_changed_secret_or_a_lost_record_is_no_resumption(federation):
    federation.stop_at(5)
    federation.start("a", seed=1)
    with pytest.raises(Refusal, match="--seed has changed"):
        federation.train()
    (federation.folder / "a/run/head").unlink()
    with pytest.raises(Refusal, match="no record of this run"):
        federation.train()


@pytest.mark.parametrize("record", ["coordinator/checkpoint/round-2", "coordinator/checkpoint/head", "a/run/head"])
def test_a_damaged_record_is_reported_and_can_be_left_behind(federation, simulated, record):
    federation.stop_at(5)
    (federation.folder / record).write_bytes(b"damaged")
    with pytest.raises(RelayForestError, match="checkpoint is damaged"):
        federation.train()
    assert trained(federation.train(restart=True)) == simulated


def test_files_that_do_not_fit_together_can_be_put_right_while_the_sites_wait(federation, simulated):
    original = federation.files["b"].read_text()
    federation.files["b"].write_text(original.replace("visits", "vists", 1))
    with pytest.raises(DataError, match="vists"):
        federation.train()
    federation.files["b"].write_text(original)
    assert trained(federation.train()) == simulated


@pytest.mark.parametrize(
    ("terms", "job", "reason"),
    [
        ({}, {"min_samples_leaf": 2}, "floor is 3 rows, and the job's is 2"),
        ({}, {"label_floor": 1}, "floor is 3 rows, and the job's is 1"),
        ({"policy": Policy(floor=5)}, {}, "floor is 5 rows, and the job's is 3"),
        ({"policy": Policy(exact=False)}, {}, "--allow-exact"),
        ({}, {"label": "ward"}, "offers only the label 'outcome'"),
        ({}, {"label": "last"}, "offers only the label 'outcome'"),
    ],
)
def test_a_job_that_asks_for_more_is_refused_at_both_ends(federation, terms, job, reason):
    federation.start("a", **terms)
    with pytest.raises(Refusal, match=f"Site 'a' refused: .*{reason}"):
        federation.train(**job)
    assert reason in federation.heard[0]
    assert "Sent" not in (federation.folder / "a/sent.log").read_text()


def test_each_request_is_checked_whatever_the_job_said(federation):
    assert "floor is 3 rows" in ask(federation, Describe(3, 2, True)).reason
    assert "no request of the kind 'OwnEdges'" in ask(federation, OwnEdges(("age",))).reason


def test_one_step_gets_one_answer(federation):
    first = ask(federation, Describe(3, 3, True))
    assert ask(federation, Describe(3, 3, True)) == first
    assert "changed since it last answered" in ask(federation, Describe(3, 3, False)).reason


def test_only_the_columns_on_offer_are_named(federation):
    for name in federation.names:
        federation.start(name, columns=("AGE", "visits"), label="last")
    assert federation.train().schema.names == ["age", "visits"]
    assert "ward" not in (federation.folder / "a/sent.log").read_text()


def test_a_fault_in_a_table_leaves_without_its_path(federation):
    federation.files["a"].write_text(federation.files["a"].read_text().replace(",yes\n", ",\n").replace(",no\n", ",\n"))
    with pytest.raises(Refusal, match=r"No row of the site's table has an outcome") as refusal:
        federation.train()
    assert str(federation.folder) not in str(refusal.value)
    assert str(federation.files["a"]) in "".join(federation.heard)


def test_malformed_and_oversized_messages_are_refused(federation, monkeypatch):
    def reason(data):
        return unseal(federation.sites["a"].respond(data), Refused, "a").reason

    job = TrainingJob("outcome", Settings(), federation.names)
    assert "malformed message" in reason(b"\xc1 no message")
    assert "malformed message" in reason(seal(Ask("../../elsewhere.", 0, b"", job)))
    assert "malformed request" in reason(seal(Ask("0" * 16, 0, b"no request", job)))
    monkeypatch.setattr(envelopes, "MAX_MESSAGE_BYTES", 1000)
    assert "larger than the limit" in reason(bytes(1001))


def test_a_malformed_reply_names_its_site(federation):
    federation.sites["b"].respond = lambda data: seal(Answer(b"no reply"))
    with pytest.raises(ProtocolError, match="Site 'b' sent a malformed reply"):
        federation.train()


def test_another_version_is_named_at_both_ends(federation):
    federation.sites["a"].respond(msgspec.msgpack.encode(["99.0", {"unknown": 1}]))
    assert f"has relayforest 99.0, and the other end {relayforest.__version__}" in federation.heard[0]
    federation.sites["a"].respond = lambda data: msgspec.msgpack.encode(["99.0", {"unknown": 1}])
    with pytest.raises(PartyError, match=r"Site 'a' has relayforest 99\.0"):
        federation.train()


def test_the_log_has_every_reply_and_every_split(federation):
    respond, n_replies = federation.sites["a"].respond, []
    federation.sites["a"].respond = lambda data: n_replies.append(1) or respond(data)
    forest = federation.train(vote="share")
    log = (federation.folder / "a/sent.log").read_text()
    assert (federation.folder / "a/sent.log").stat().st_mode & 0o077 == 0
    assert log.count(" Sent: ") == len(n_replies) + 1  # the key goes with the first reply
    assert '["east","north","west"]' in log
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in federation.folder.glob("*/*.jsonl.gz"))
    kept = list(map(json.loads, lines.splitlines()))
    assert sum(len(one["sent"]["nodes"]) for one in kept if one["request"] == "Grow") == forest.trees.sizes.sum()


def test_a_sites_weights_count_as_in_a_simulation(federation):
    """Each site's weights have the same mean here, since a real site's count against its own rows only."""
    for name, file in federation.files.items():
        header, *lines = file.read_text().splitlines()
        file.write_text("\n".join([f"{header},w", *(f"{line},{1 + at % 3}" for at, line in enumerate(lines))]))
        federation.start(name, weight_column="w")
    options = "--label", "outcome", "--exact", "--trees", 5, "--seed", SEED, "--class-weight", "balanced"
    run("train", *federation.files.values(), *options, "--weight-column", "w", "-o", model := federation.folder / "m")
    assert trained(federation.train(class_weight="balanced")) == trained(model)


def test_a_run_that_a_site_has_left_is_not_begun_again(federation):
    def first_reply(run):
        sealed = seal(Ask(run * 16, 0, RequestWriter().write(Describe(3, 3, True)), job))
        return unseal(federation.sites["a"].respond(sealed), Answer | Refused, "a")

    job = TrainingJob("outcome", Settings(), federation.names)
    assert first_reply("0").greeting != first_reply("1").greeting
    assert "has left this run" in first_reply("0").reason


def test_sites_score_their_test_rows(federation):
    for seed, name in enumerate(federation.names):
        federation.start(name, test_path=str(write_patients(federation.folder / f"test-{name}.csv", seed + 3, 40)))
    evaluation = federation.train().section(TEST, Evaluation)
    assert (evaluation.overall.rows, evaluation.n_sites, evaluation.by_site) == (120, 3, {})
    assert read_forest(federation.folder / "a/model.forest").section(TEST, Evaluation) is not None


@pytest.mark.filterwarnings("error")
def test_a_resumed_hand_over_does_not_wait_for_sites_that_have_confirmed(federation, simulated):
    def stop(count):
        raise Stopped

    coordinator = federation.coordinator()
    forest = coordinator.compute(federation)
    federation.away, federation.after_round = {"b"}, stop
    with pytest.raises(Stopped):
        coordinator.hand_over(federation, forest)
    federation.away, federation.after_round = {"a", "c"}, lambda count: None
    federation.train()
    assert trained(federation.folder / "b/model.forest") == simulated


@pytest.mark.filterwarnings("error")
def test_a_site_that_was_started_again_confirms_the_model_that_it_has(federation, monkeypatch):
    def lose_replies(requests, timeout, heard):
        DirectFederation.exchange(federation, requests, timeout)
        raise Stopped

    coordinator = federation.coordinator()
    forest = coordinator.compute(federation)
    with monkeypatch.context() as patched:
        patched.setattr(federation, "exchange", lose_replies)
        with pytest.raises(Stopped):
            coordinator.hand_over(federation, forest)
    federation.start("a")
    federation.train()
    assert federation.sites["a"].result[1] == federation.folder / "a/model.forest"


def test_a_resumed_hand_over_waits_briefly_for_sites_that_ended_unheard(federation, monkeypatch):
    def lose_replies(requests, timeout, heard):
        timeouts.append(timeout)
        DirectFederation.exchange(federation, requests, timeout)
        if len(timeouts) == 1:
            raise Stopped
        return {}

    coordinator, timeouts = federation.coordinator(), []
    forest = coordinator.compute(federation)
    monkeypatch.setattr(federation, "exchange", lose_replies)
    with pytest.raises(Stopped):
        coordinator.hand_over(federation, forest)
    with pytest.warns(Notice, match="has not confirmed"):
        federation.train()
    assert timeouts == [PATIENCE, 20]


def test_the_same_command_works_once_the_sites_allow_out_of_bag_figures(federation):
    with pytest.raises(SettingsError, match="--allow-oob"):
        federation.train(oob_score=True, vote="share")
    for name in federation.names:
        federation.start(name, policy=Policy(out_of_bag=True))
    assert federation.train(oob_score=True, vote="share").section(OUT_OF_BAG, OutOfBag).evaluation.overall.rows > 300


@pytest.mark.parametrize(
    ("subgroup", "row", "cause"), [("ward", "50,east,1,no", "subgroup"), (None, "50,east,1,", "No row")]
)
def test_what_would_stop_the_scoring_stops_the_first_round(federation, subgroup, row, cause):
    (test := federation.folder / "test.csv").write_text(f"age,ward,visits,outcome\n{row}\n")
    federation.start("a", label="outcome", columns=("age", "visits"), test_path=str(test))
    job = TrainingJob("outcome", Settings(5, exact=True), federation.names, subgroup=subgroup)
    with pytest.raises(Refusal, match=cause):
        CoordinatorRun(job, federation.folder / "coordinator", None, 1).compute(federation)
    assert federation.exchanges == 1


def test_a_site_reads_its_table_again_only_if_the_bytes_have_changed(tmp_path):
    path = write_patients(tmp_path / "a.csv", 0)
    config, before = SiteConfig(str(path), Policy(), ReadOptions(), "outcome"), path.stat()
    first = config.read()
    assert config.read() is first
    path.write_text(path.read_text().replace("east", "EAST"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time
    assert "EAST" in config.read().rows.features["ward"].names
