"""No job gets less than a site's terms, or more than its ledger allows."""

import numpy as np
import polars as pl
import pytest
from command_line import run, summary
from direct_federation import write_patients
from guarded_sites import AddAges, dealt, guarded, patients
from msgspec.structs import replace
from network_support import make_kits
from small_forest import patients as scored_patients
from small_forest import site_rows, small_forest

from relayforest.errors import DataError, Refusal
from relayforest.metrics.rows import evaluator_for
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget
from relayforest.protocol.evaluation.scores import Score
from relayforest.protocol.folds import Design
from relayforest.protocol.jobs.job import Job
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.row_sums import Noise, RowSum
from relayforest.protocol.schema.columns import Describe
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.settings import Settings
from relayforest.tables.options import ReadOptions
from relayforest.tables.outcome_columns import OutcomeColumns

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

AGES = AddAges(noise=Noise(5.0), largest=100.0)


@pytest.fixture
def table(tmp_path):
    return write_patients(tmp_path / "a.csv", 0)


def joined(table, ledger=None, job=None, id_column=None, **allowed):
    config = SiteConfig(str(table), Policy(**{"exact": False} | allowed), ReadOptions(), id_column=id_column, name="a")
    return config.site_for("a", job or job_of(), b"secret", Account({}, ledger))


def job_of(outcome="outcome", design=None, id_column=None, **settings):
    settings = Settings(**{"exact": False} | settings)
    return Job(outcome, settings, ("a", "b", "c"), masked=False, design=design, id_column=id_column)


@pytest.mark.parametrize(
    ("settings", "allowed", "advice"),
    [
        ({"exact": True}, {}, "--allow-exact"),
        ({"exact": "auto", "vote": "pooled"}, {}, "--allow-exact"),
        ({}, {"floor": 50}, "floor is 50"),
        ({"epsilon": 1}, {"floor": 50}, "floor is 50"),
        ({"epsilon": 10, "min_samples_leaf": 50}, {"floor": 50}, "up to epsilon 8"),
        ({"epsilon": 8, "delta": 1e-3}, {}, "up to epsilon 8"),
        ({}, {"budget": Budget(20, 1e-6)}, "Give the job --epsilon"),
        ({"exact": True}, {"budget": Budget(20, 1e-6), "exact": True}, "Give the job --epsilon"),
        ({"epsilon": 3}, {"budget": Budget(2, 1e-6), "total": Budget(50, 1e-6)}, "up to epsilon 2"),
        ({"epsilon": 1}, {}, "lists the features"),
        ({"design": Design(3)}, {}, "--allow-validation"),
        ({"design": Design(10)}, {"validation": Design(10)}, "--total-epsilon"),
    ],
    ids=str,
)
def test_a_job_that_asks_for_more_is_refused_when_the_site_joins(table, settings, allowed, advice):
    with pytest.raises(Refusal, match=advice):
        joined(table, ledger := {}, job_of(**settings), **allowed)
    assert not ledger


@pytest.mark.parametrize("kind", [kind for kind in ALLOWED if kind.basis == "exact" or issubclass(kind, RowSum)])
def test_consent_is_checked_on_what_is_asked_whatever_the_job_said(kind):
    """The request's fields are never read: its kind is enough."""
    request = kind(**dict.fromkeys(kind.__struct_fields__))
    [parts, _], noisy = dealt(*patients(30), 1), JobTerms(("a",), Budget(8, 1e-6))
    for terms, allowed in (JobTerms(("a",)), False), (noisy, True):
        with pytest.raises(Refusal, match="exact"):
            guarded(parts, terms, exact=allowed, unmasked=True)["a"].site.answer(request)


def test_default_jobs_and_their_folds_count_up_to_a_total_that_the_operator_sets(table):
    ledger = {}
    joined(table, ledger, job_of(design=Design(4)), validation=Design(4)).answer(AGES)
    for _ in range(2):
        joined(table, ledger).answer(AGES)
    with pytest.raises(Refusal, match=r"allows epsilon 25 .* has spent epsilon 23\.\d"):
        joined(table, ledger)
    joined(table, ledger, total=Budget(30, 1e-6)).answer(AGES)
    assert len(ledger) == 4


def test_two_jobs_that_join_at_once_cannot_both_take_the_last_of_the_budget(table):
    ledger, limit = {}, Budget(9, 1e-6)
    first, second = (joined(table, ledger, total=limit) for _ in range(2))
    first.answer(AGES)
    with pytest.raises(Refusal, match="allows epsilon 9"):
        second.answer(AGES)


def test_check_shows_what_is_spent_and_what_each_kind_of_job_can_ask(table, tmp_path):
    make_kits(tmp_path / "kits", "ab")
    joined(table, FolderShelf(tmp_path / "kits/a/ledger")).answer(AGES)
    check = "site", "--check", tmp_path / "kits/a", table, "--folder", tmp_path
    shown = summary(*check)
    assert (shown["allowed"], shown["spent"]) == (
        "epsilon 25 with delta 1e-06, over all jobs",
        "epsilon 8 with delta 1e-06",
    )
    assert list(shown["leaves"]) == ["with noise"]
    assert not any(one["basis"] == "exact" or one["option"] for one in shown["leaves"]["with noise"])
    text = " ".join(run(*check, "--allow-exact", "--test", table, "--total-epsilon", 40).stdout.split())
    assert "allowed epsilon 40" in text
    assert "single rows may be read from it" in text.split("in a job without noise")[1]
    assert Score.discloses in text


@pytest.mark.parametrize(
    "outcome",
    ["outcome", "age", OutcomeColumns("age", "number"), OutcomeColumns("age", "survival", "visits")],
    ids=str,
)
@pytest.mark.parametrize("line", [",east,1,", "-3,east,77,maybe", "1e300,east,1.5,yes"])
def test_no_cell_makes_a_site_refuse_an_outcome_that_the_job_chose(table, outcome, line):
    table.write_text(table.read_text() + line + "\n")
    rows = joined(table, job=job_of(outcome)).rows
    assert rows.features.n_rows in (120, 121)
    assert not rows.labels.missing().any()


def test_a_job_can_neither_join_strangers_nor_split_a_person_by_its_choice_of_ids(table):
    with pytest.raises(Refusal, match="must name that too"):
        joined(table, job=job_of(id_column="visits"))
    assert len(joined(table, id_column="visits").allowance.spent) == 9
    table.write_text(table.read_text().replace("visits", "patient_id"))
    assert len(joined(table, job=job_of(id_column="patient_id")).allowance.spent) == 9
    pl.read_csv(table).with_columns(patient_id=np.arange(120) // 3, row_id=np.arange(120)).write_csv(table)
    for id_column in None, "patient_id", "row_id":
        assert len(joined(table, job=job_of(id_column=id_column)).allowance.spent) == 40


def test_a_job_gets_one_total_of_the_same_rows_scores():
    forest, rows = small_forest(), site_rows(scored_patients(300, 1))["a"]
    site = guarded({"a": rows}, JobTerms(("a",)), test_rows=lambda name: rows, unmasked=True, scores_by_site=True)["a"]
    score = Score((forest,), 3, pool=("a",), evaluator=evaluator_for(forest))
    assert site.answer(score).values.tolist() == site.answer(score).values.tolist() != []
    with pytest.raises(Refusal, match="once"):
        site.answer(replace(score, floor=4))


@pytest.mark.parametrize("label", [None, "outcome"])
def test_under_noise_a_rows_weight_depends_on_no_other_row_but_the_heaviest(table, label):
    def factors():
        config = SiteConfig(str(table), Policy(), ReadOptions(), label, name="a", weight_column="visits")
        site = config.site_for("a", job_of(), b"secret", Account())
        assert "visits" not in site.rows.features.names
        return site.row_factors

    visits = pl.read_csv(table)["visits"].to_numpy()
    assert factors() == pytest.approx(visits[visits > 0] / 8, rel=1e-12)
    table.write_text(table.read_text() + "50,east,7,yes\n")
    assert factors()[:-1] == pytest.approx(visits[visits > 0] / 8, rel=1e-12)


def test_a_job_that_only_scores_learns_no_rare_class_of_the_training_rows(table):
    table.write_text(table.read_text() + "50,east,1,maybe\n")
    config = SiteConfig(str(table), Policy(exact=False), ReadOptions(), "outcome", name="a")
    site = config.site_for("a", Job("outcome", Settings(), ("a",), scored="a model"), b"", Account())
    assert site.answer(Describe(3, 3, True)).classes == ("no", "yes")


def test_names_cannot_be_counted_by_asking_at_one_floor_after_another(table):
    site = joined(table)
    answers = [site.answer(Describe(floor, floor, True)) for floor in (3, 40, 1000)]
    assert answers[0] == answers[1] == answers[2]
    assert answers[0].columns[1].levels == ("east", "north", "west")


def test_infinity_stops_a_site_before_any_job_comes(table):
    table.write_text(table.read_text() + "inf,east,1,no\n")
    with pytest.raises(DataError, match=r"'age' .* contains infinity"):
        SiteConfig(str(table), Policy(), ReadOptions()).preview()
