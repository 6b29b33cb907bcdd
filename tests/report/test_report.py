import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import error, run, summary
from msgspec import structs
from pages import OUTCOMES, rows_with, trained, words
from small_forest import patients, site_rows

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival
from relayforest.forest.file import read_forest
from relayforest.forest.record import RECORD
from relayforest.protocol.training.growth import Grow
from relayforest.report.effects import effects_of
from relayforest.report.findings import order_of, result_on_test_rows
from relayforest.report.guarantee import protection_of
from relayforest.runtime.local import train
from relayforest.runtime.scoring import evaluate_rows
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
ROWS = patients(400, 1)
SAVED = Path(__file__).parent.parent / "forest/saved"
BY_SITE = "--site-column", "site"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*arguments):
    run("report", *arguments, "-o", "report.html")
    return Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("outcome", "metric", "style", "shown"),
    [
        ("classes", "auc", ".3f", ["gives no odds ratios", "Decision curve", "positive class is “yes”"]),
        ("many classes", "auc", ".3f", ["within a band of ten points", "Balanced accuracy"]),
        ("number", "rmse", ".2f", ["gives no slopes", "Coverage", "Mean true value"]),
        (
            "survival",
            "c_index",
            ".3f",
            ["gives no hazard ratios", "Kaplan-Meier", "high risk", "Numbers at risk"],
        ),
        ("causes", "c_index", ".3f", ["Cumulative incidence of cause 2", "competing"]),
    ],
)
@pytest.mark.parametrize("mode", ["--exact", "--seed=1"])
def test_each_outcome_has_the_metrics_of_evaluate_and_all_sections(tmp_path, mode, outcome, metric, style, shown):
    options = *trained(tmp_path, outcome, mode), *BY_SITE, "--subgroup", "sex"
    page, metrics = report(*options), summary("evaluate", *options)
    for group in metrics, *metrics["by_site"].values(), *metrics["by_subgroup"].values():
        assert f"<td>{group[metric]:{style}}<small>" in page
    for text in *shown, "Is it better than", "Mean over sites", "At a new site", "What the leading columns do":
        assert text in words(page)
    assert page.count("<figure><h4><bdi>") >= 5 + 1  # each site's calibration, and the effect of age
    assert not re.search(r"\b(nan|inf|None)\b|not measured|enough trees|Breiman", words(page))
    assert ("net benefit" in words(page, "methods")) == ("Decision curve" in page)
    assert ("Decision curve" in page) == (outcome not in ("number", "many classes"))


@pytest.mark.parametrize(
    ("outcome", "options", "effect"),
    [
        ("classes", (), np.e),
        ("classes", ("--positive", "no"), 1 / np.e),
        ("number", (), 2),
        ("survival", (), np.e**0.5),
    ],
)
def test_a_coefficient_is_near_the_true_one(tmp_path, outcome, options, effect):
    model, _ = trained(tmp_path, outcome, "--exact", "--formula", "age + dose + sex", *options, n_rows=4000)
    found = re.search(r"age, per 10 (\S+) \((\S+) to (\S+)\)", words(report(model), "coefficients"))
    value, low, high = map(float, found.groups())
    assert low < value < high < 1.3 * low
    assert value == pytest.approx(effect, rel=0.17)


def test_an_effect_is_the_mean_prediction_of_real_rows_with_that_value(tmp_path):
    forest = read_forest(trained(tmp_path, "classes", "--exact")[0])
    (effect,), rows = effects_of(forest, ["age"]), patients(2000, 5)
    ages = effect.feature.bin_values()[effect.bins - 1]
    with_age = [site_rows(rows.with_columns(age=age, site=pl.lit("a")))["a"].features for age in ages]
    np.testing.assert_allclose(effect.means, [forest.predict(table).mean(axis=0) for table in with_age], atol=0.045)
    assert np.ptp(effect.means[:, 1]) > 0.7


def test_the_positive_class_is_named_over_every_table(tmp_path):
    options = "--exact", "--positive", "no", "--formula", "age + sex"
    page = report(*trained(tmp_path, "classes", *options), *BY_SITE, "--subgroup", "sex")
    for section in "linear", "groups":
        part = re.search(f'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]
        assert part.count("The positive class is “no”") >= part.count('<table class="grid') > 0
    assert "“yes”" not in words(page, "calibration") + words(page, "columns") + words(page, "coefficients")


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ((), "differentially private (epsilon 8 with delta 1e-06)", "random_state"),
        (("--seed", 3), "has no privacy guarantee", "was differentially private"),
        (("--epsilon", 2, "--seed", 3), "differentially private (epsilon 2 ", "no privacy guarantee"),
        (("--exact",), "not differentially private", "Gaussian noise"),
        (("--preset", "classic"), "majority class", "regression"),
    ],
)
def test_the_page_and_its_methods_say_how_the_model_was_protected(tmp_path, options, said, unsaid):
    page = report(trained(tmp_path, "classes", *options, n_rows=600)[0])
    methods = words(page, "methods")
    assert said in methods
    assert unsaid not in methods
    for part in methods, words(page, "disclosed"), page.split("<section")[0]:
        assert "The sites were simulated" in part
    assert "Nothing was sent here" in words(page, "disclosed")
    assert ("It has noise" in page) == ("--exact" not in options and "classic" not in options)


def test_the_floor_is_the_one_that_training_had(tmp_path):
    assert "minimum cell size of 7." in words(report(trained(tmp_path, "classes", "--floor", 7)[0]), "disclosed")


@pytest.mark.parametrize("model", sorted(SAVED.glob("format-1-*.forest")), ids=lambda path: path.stem)
def test_of_an_old_model_only_what_is_known_is_said(model):
    page = words(report(model))
    assert "were simulated:" not in page
    assert "separate parties" not in page
    assert ("does not record" in page) == (read_forest(model).n_sites > 1)
    assert ("was differentially private" in page) == ("private" in model.stem)


def test_rows_without_an_outcome_are_counted():
    ROWS.with_columns(ill=pl.when(pl.int_range(400) >= 7).then("ill")).write_csv("rows.csv")
    run("train", "rows.csv", "--label", "ill", *BY_SITE, "--exact", "--trees", 3, "-o", "m.forest")
    page = words(report("m.forest", "rows.csv"))
    assert "Training left out 7 rows without an outcome" in page
    assert "test files also had 7 rows without an outcome" in page


def test_what_has_no_rows_behind_it_says_how_to_get_it(tmp_path):
    model, _ = trained(tmp_path, "classes", "--preset", "classic")
    page = report(model)
    for what in "Performance", "Settled predictions", "Results by site", "Calibration":
        assert f"{what}: <b>not measured</b>" in page
    assert "need a file of test rows" in error("report", model, "--subgroup", "sex")


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_validation_fills_the_page_without_test_rows(tmp_path, outcome):
    page = words(report(trained(tmp_path, outcome, "--validate", "leave-site-out")[0]))
    assert "rows held out in validation" in page
    assert "Is it better than" in page
    assert "not measured" not in page


@pytest.mark.parametrize(("vote", "quoted"), [("share", True), ("fitted", False)])
def test_theorems_on_independent_trees_are_quoted_only_for_those(tmp_path, vote, quoted):
    page = words(report(trained(tmp_path, "classes", "--exact", "--vote", vote, "--oob")[0]))
    assert ("out-of-bag rows" if quoted else "rows set aside in training") in page
    assert ("Breiman's bound" in page) == ("is settled for" in page) == quoted


@pytest.mark.parametrize("mode", ["--exact", "--preset=classic"])
@pytest.mark.parametrize("labels", [pl.lit("same"), pl.col("age") % 40], ids=["one class", "forty classes"])
def test_any_number_of_classes_has_a_page(labels, mode):
    ROWS.with_columns(ill=labels).write_csv("test.csv")
    run("train", "test.csv", "--label", "ill", *BY_SITE, "--floor", 1, mode, "--trees", 3, "-o", "m.forest")
    assert "It was right for" in report("m.forest", "test.csv", *BY_SITE)


def test_a_private_model_gets_no_metrics_that_its_budget_does_not_cover(tmp_path):
    model, test = trained(tmp_path, "classes", "--epsilon", 2)
    assert "--held-out" in error("report", model, test)
    assert "budget does not cover those rows" in report(model, test, "--held-out")


def test_the_guard_and_the_floor_go_by_the_models_mode():
    ROWS.write_csv("rows.csv")
    for model, mode in {"private": (), "trial": ("--seed", 1), "exact": ("--exact",)}.items():
        run("train", "rows.csv", "--label", "ill", *BY_SITE, "--trees", 2, *mode, "-o", model)
    assert "--held-out" in error("report", "private", "rows.csv")
    assert "totals over at least 3 rows" in report("private", "rows.csv", "--held-out")
    assert "can describe one person" in report("private", "rows.csv", "--held-out", "--floor", 1)
    assert all("can describe one person" in report(model, "rows.csv") for model in ("trial", "exact"))


def test_what_is_said_of_the_guarantee_is_true_of_that_model():
    ROWS.write_csv("rows.csv")
    patients(300, 2).write_csv("new.csv")
    train = "train", "rows.csv", "--label", "ill", *BY_SITE, "--trees", 2, "-o", "m"
    for shown in summary(*train, "--seed", 1), summary("describe", "m"):
        assert ("budget" in shown, shown["noise"]) == (False, "as for epsilon 8, delta 1e-06")
    assert "differentially private" not in report("m")

    assert "outside_the_budget" not in summary(*train)
    assert "holds no exact results" in report("m")
    run("calibrate", "m", "new.csv", "--intercept-only", "-o", "calibrated")
    assert summary("describe", "calibrated")["outside_the_budget"] == "the calibration on 300 rows"
    page = report("calibrated")
    assert "Nor does it cover the calibration on 300 rows" in words(page, "methods")
    assert "dishonest coordinator can read single rows" in words(page, "disclosed")
    run(*train, "--validate", "kfold:2", "--oob")
    assert "the scores of the validation; the scores of the rows set aside" in words(report("m"), "disclosed")


def test_a_default_model_of_an_earlier_release_is_not_said_to_have_paid_for_its_levels():
    forest = train(site_rows(ROWS), Settings(2), PublicSchema())
    earlier = forest.with_section(RECORD, structs.replace(forest.record, levels_paid=False))
    again = train(site_rows(ROWS), Settings(4), PublicSchema(), start=earlier)
    assert ["names of the levels" in protection_of(one) for one in (forest, earlier, again)] == [False, True, True]


@pytest.mark.parametrize("mode", ["--exact", "--preset=classic"])
def test_a_class_that_training_lacked_can_be_named(tmp_path, mode):
    model, _ = trained(tmp_path, "classes", mode)
    ROWS.with_columns(ill=pl.when(pl.col("age") > 80).then(pl.lit("unsure")).otherwise("ill")).write_csv("test.csv")
    assert "--extra-class" in error("report", model, "test.csv")
    options = model, "test.csv", "--extra-class", "unsure"
    assert f"right for <b>{summary('evaluate', *options)['accuracy']:.1%}</b>" in report(*options)


def test_the_error_curve_ends_at_the_error():
    parts = site_rows(ROWS)
    forest = train(site_rows(patients(600, 0)), Settings(n_estimators=20, vote="share"), PublicSchema())
    tested = result_on_test_rows(forest, parts, evaluate_rows(forest, parts), ONE_THREAD)
    assert (tested.errors[-1].trees, tested.sample_rows) == (20, 400)
    assert tested.errors[-1].error == pytest.approx(1 - tested.evaluation.overall.accuracy.value)


@pytest.mark.parametrize("vote", ["share", "fitted"])
def test_the_order_shown_is_the_one_that_training_took(vote):
    turns = []

    def watch(requests, replies):
        if all(isinstance(request, Grow) for request in requests.values()):
            turns.append([len(requests[site].ids) if site in requests else 0 for site in "abcde"])

    forest = train(site_rows(ROWS), Settings(n_estimators=40, exact=True, vote=vote), PublicSchema(), watch=watch)
    np.testing.assert_allclose(order_of(forest).shares, np.transpose(turns) / 40)
    assert not order_of(replace(forest, settings=Settings(order="fixed"))).is_fair


@pytest.mark.parametrize(
    ("kind", "outcome"),
    [(RelayForestClassifier, "classes"), (RelayForestRegressor, "number"), (RelayForestSurvival, "survival")],
)
def test_a_notebook_shows_a_fitted_model(kind, outcome):
    rows, model = rows_with(outcome, 1500, 0).rename({"age": "<script>"}), kind(10, random_state=0, n_jobs=1)
    y = rows.select(time="days", event="died") if outcome == "survival" else rows[:, -1]
    assert "relayforest-summary" not in model._repr_mimebundle_()["text/html"]
    html = model.fit(rows[:, :3], y, sites=rows["site"])._repr_mimebundle_()["text/html"]
    assert html == model._repr_html_()
    for text in kind.__name__, "&lt;script&gt;", "were simulated", "has no privacy guarantee":
        assert text in html
    assert "<script" not in html
