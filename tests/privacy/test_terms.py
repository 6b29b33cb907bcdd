"""No job gets less than a site's terms, or more than its ledger allows."""

import polars as pl
import pytest
from command_line import error, run, summary
from direct_federation import write_patients
from guarded_sites import AddAges, dealt, guarded, patients
from msgspec.structs import replace
from network_support import make_kits
from small_forest import patients as scored_patients
from small_forest import site_rows, small_forest

from relayforest.data.options import ReadOptions
from relayforest.errors import DataError, Refusal
from relayforest.evaluation.rows import evaluator_for
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget
from relayforest.protocol.evaluation.scores import Offer, OfferScores, Score
from relayforest.protocol.jobs.forests import ScoringJob, TrainingJob
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.row_sums import Noise, RowSum
from relayforest.protocol.schema.columns import Describe
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.runtime.parties.site_config import SiteConfig, fingerprint
from relayforest.settings import Settings
from relayforest.study.file import read_study
from relayforest.study.folds import ValidationScheme

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

AGES = AddAges(noise=Noise(5.0), largest=100.0)
STUDY = """
label = "outcome"
features = ["age", "ward"]
columns.outcome.levels = ["no", "yes"]
columns.age.type = "number"
columns.ward.type = "text"
"""


@pytest.fixture
def table(tmp_path):
    return write_patients(tmp_path / "a.csv", 0)


def config_of(table, label="outcome", policy=None, **more):
    return SiteConfig(str(table), policy or Policy(exact=False), ReadOptions(), label, name="a", **more)


def joined(table, ledger=None, job=None, id_column=None, **allowed):
    config = config_of(table, policy=Policy(**{"exact": False} | allowed), id_column=id_column)
    return config.site_for("a", job or job_of(), b"secret", Account({}, ledger))


def job_of(outcome="outcome", design=None, **settings):
    return TrainingJob(outcome, Settings(**{"exact": False} | settings), ("a", "b", "c"), masked=False, design=design)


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
        ({"design": ValidationScheme(3)}, {}, "--allow-validation"),
        (
            {"design": ValidationScheme(10)},
            {"validation": ValidationScheme(10), "total": Budget(15, 1e-6)},
            "--total-epsilon",
        ),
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
    joined(table, ledger, job_of(design=ValidationScheme(4)), validation=ValidationScheme(4)).answer(AGES)
    for _ in range(3):
        joined(table, ledger).answer(AGES)
    with pytest.raises(Refusal, match=r"allows epsilon 25 .* has spent epsilon 23\.\d"):
        joined(table, ledger)
    joined(table, ledger, total=Budget(30, 1e-6)).answer(AGES)
    assert len(ledger) == 5


def test_two_jobs_that_join_at_once_cannot_both_take_the_last_of_the_budget(table):
    ledger, limit = {}, Budget(9, 1e-6)
    first, second = (joined(table, ledger, total=limit) for _ in range(2))
    first.answer(AGES)
    with pytest.raises(Refusal, match="allows epsilon 9"):
        second.answer(AGES)


def test_check_shows_what_is_spent_and_what_each_kind_of_job_can_ask(table, tmp_path):
    make_kits(tmp_path / "kits", "ab")
    joined(table, FolderShelf(tmp_path / "kits/a/ledger")).answer(AGES)
    check = "site", "--check", tmp_path / "kits/a", table, "--label", "outcome", "--folder", tmp_path
    shown = summary(*check)
    assert (shown["allowed"], shown["spent"]) == (
        "epsilon 25 with delta 1e-06, over all jobs",
        "epsilon 8 with delta 1e-06",
    )
    assert list(shown["leaves"]) == ["with noise", "that describes the cohort with noise"]
    assert not any(one["basis"] == "exact" or one["option"] for one in shown["leaves"]["with noise"])
    text = " ".join(run(*check, "--allow-exact", "--test", table, "--total-epsilon", 40, "--verbose").stdout.split())
    assert "allowed epsilon 40" in text
    assert "single rows may be read from it" in text.split("in a job without noise")[1]
    assert Score.discloses in text


@pytest.mark.parametrize(
    "outcome",
    ["ward", "age", OutcomeColumns("outcome", "number"), OutcomeColumns("age", "survival", "outcome"), "no such"],
    ids=str,
)
def test_a_job_for_another_outcome_gets_one_refusal_whatever_the_table_holds(table, outcome):
    with pytest.raises(Refusal, match=r"the site offers only the label 'outcome'\.$"):
        joined(table, job=job_of(outcome))


def test_a_site_without_an_outcome_stops_and_says_so(table, tmp_path):
    kit = make_kits(tmp_path / "kits", "ab") / "a"
    for words in [table], [table, "--check"], ["--test", table]:
        assert "--study FILE is missing" in error("site", kit, *words, "--folder", tmp_path, "--once", status=2)


def test_only_the_site_names_the_ids(table, tmp_path):
    kit = make_kits(tmp_path / "kits", "ab") / "coordinator"
    assert "--id" in error("coordinator", kit, "--label", "outcome", "--id", "ward", "-o", tmp_path / "m", status=2)
    assert len(joined(table).allowance.spent) == 120
    assert len(joined(table, id_column="visits").allowance.spent) == 9


def test_every_job_that_a_site_takes_finds_the_same_rows(table, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    study, policy = read_study(tmp_path / "study.toml"), Policy(validation="any", subgroups=("ward",))
    config = config_of(table, policy=policy, study=study, weight_column="visits", test_path=str(table))
    plain = replace(job_of(), study=study)
    jobs = [replace(plain, settings=Settings(**one)) for one in ({}, {"exact": True}, {"epsilon": 2.0})]
    jobs += [
        replace(plain, **one) for one in ({"outcome": "OUTCOME"}, {"design": ValidationScheme(2)}, {"subgroup": "ward"})
    ]
    jobs.append(ScoringJob("outcome", plain.settings, plain.sites, study=study, scored="a model"))
    sites = [config.site_for("a", job, b"", Account()) for job in jobs]
    assert len({(fingerprint(site.rows), fingerprint(site.test_rows)) for site in sites}) == 1

    pl.read_csv(table).with_columns(age=pl.Series(["1,234"] * 20 + ["2,5"] * 100)).write_csv(table)
    assert config.site_for("a", plain, b"", Account()).rows.features["age"].values[0] == pytest.approx(1.234)
    with pytest.raises(DataError, match="--decimal"):
        config.site_for("a", jobs[2], b"", Account())


def scoring_site(**allowed):
    rows = site_rows(scored_patients(300, 1))["a"]
    sites = guarded({"a": rows}, JobTerms(("a",)), test_rows=lambda name: rows, unmasked=True, exact=False, **allowed)
    return sites["a"], Score((forest := small_forest(),), 3, pool=("a",), evaluator=evaluator_for(forest))


def test_a_job_gets_one_total_of_the_same_rows_scores():
    site, score = scoring_site(scores_by_site=True)
    assert site.answer(score).values.tolist() == site.answer(score).values.tolist() != []
    with pytest.raises(Refusal, match="one exact answer"):
        site.answer(replace(score, floor=4))


def test_an_offer_of_scores_keeps_to_the_sites_own_floor_and_is_made_once():
    offers = set()
    for floor in 3, 40, 10_000:
        site, score = scoring_site(subgroups=("sex",))
        offer = OfferScores(replace(score, forests=(), floor=floor, subgroup="sex"))
        offers |= {site.answer(offer), site.answer(offer)}
        with pytest.raises(Refusal, match="one exact answer"):
            site.answer(OfferScores(replace(offer.score, subgroup=None)))
        assert site.answer(OfferScores(replace(offer.score, evaluator=None))) == Offer(True, False)
    assert offers == {Offer(True, False, ("f", "m"))}


def test_scores_are_grouped_only_by_a_column_that_the_site_agreed_to(table):
    site, score = scoring_site(scores_by_site=True, subgroups=("sex",))
    for request in OfferScores(replace(score, subgroup="age")), replace(score, subgroup="age", levels=("50",)):
        with pytest.raises(Refusal, match="--subgroup"):
            site.answer(request)
    with pytest.raises(Refusal, match="--subgroup"):
        config_of(table, test_path=str(table)).site_for("a", replace(job_of(), subgroup="ward"), b"", Account())


def test_a_high_floor_does_not_take_a_small_site_out_of_a_total_that_hides_another():
    (first, score), (second, _) = (scoring_site(scores_by_site=True) for _ in range(2))
    assert first.answer(score).values.tolist() == second.answer(replace(score, floor=10_000)).values.tolist()


def test_under_noise_a_rows_weight_depends_on_no_other_row_but_the_heaviest(table):
    def factors():
        site = config_of(table, weight_column="visits").site_for("a", job_of(), b"secret", Account())
        assert "visits" not in site.rows.features.names
        return site.row_factors

    visits = pl.read_csv(table)["visits"].to_numpy()
    assert factors() == pytest.approx(visits[visits > 0] / 8, rel=1e-12)
    table.write_text(table.read_text() + "50,east,7,yes\n")
    assert factors()[:-1] == pytest.approx(visits[visits > 0] / 8, rel=1e-12)


@pytest.mark.parametrize("last", [2, 5, 900])
def test_nor_on_that_one_if_the_study_declares_the_largest_weight(table, tmp_path, last):
    (tmp_path / "study.toml").write_text('label = "outcome"\nlargest_weight = 5')
    study = read_study(tmp_path / "study.toml")
    pl.read_csv(table).with_columns(visits=pl.Series([2] * 119 + [last])).write_csv(table)
    config = config_of(table, study=study, weight_column="visits")
    factors = config.site_for("a", replace(job_of(), study=study), b"", Account()).row_factors
    assert factors == pytest.approx([0.4] * 119 + [min(last / 5, 1)], rel=1e-12)


def test_a_job_that_only_scores_learns_no_level_or_rare_class_of_the_training_rows(table):
    table.write_text(table.read_text() + "50,east,1,maybe\n")
    site = config_of(table).site_for("a", ScoringJob("outcome", Settings(), ("a",), scored="a model"), b"", Account())
    described = site.answer(Describe(3, 3, True))
    assert (described.classes, described.columns[1].levels) == (("no", "yes"), ())


def test_names_cannot_be_counted_by_asking_at_one_floor_after_another(table):
    site = joined(table)
    answers = [site.answer(Describe(floor, floor, True)) for floor in (3, 40, 1000)]
    assert answers[0] == answers[1] == answers[2]
    assert answers[0].classes == ("no", "yes")


def test_infinity_stops_a_site_before_any_job_comes(table):
    table.write_text(table.read_text() + "inf,east,1,no\n")
    with pytest.raises(DataError, match=r"'age' .* contains infinity"):
        config_of(table).preview()
