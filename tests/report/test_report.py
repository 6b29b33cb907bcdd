from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from command_line import error, run, summary
from small_forest import patients, site_rows, small_forest

from relayforest import RelayForestClassifier
from relayforest.forest.file import write_forest
from relayforest.protocol.schema.columns import PublicSchema
from relayforest.protocol.training.growth import Grow
from relayforest.report.findings import order_of, trial_of
from relayforest.runtime.local import train
from relayforest.runtime.scoring import evaluate_rows
from relayforest.settings import Settings
from relayforest.threads import ONE_THREAD

ROWS = patients(400, 1)
AWKWARD = {
    "age": "<script>document.title='ran'</script>",
    "dose": "الجرعة اليومية",
    "sex": "性別" + "_very_long" * 12,
    "yes": "</svg><img src=x onerror=alert(1)>",
    "no": "{{ 7 * 7 }} &amp;",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_forest(small_forest(), "m.forest")
    ROWS.write_csv("test.csv")


def report(*arguments):
    run("report", *arguments, "-o", "report.html")
    with open("report.html", encoding="utf-8") as file:
        return file.read()


def test_the_page_has_the_figures_of_evaluate():
    options = "m.forest", "test.csv", "--site-column", "site", "--subgroup", "sex"
    page, figures = report(*options), summary("evaluate", *options)
    assert f"right for <b>{figures['accuracy']:.1%}</b> of 400 test rows" in page
    assert f"at most {figures['certificate']['bound']:.1%}" in page
    for group in *figures["by_site"].values(), *figures["by_subgroup"].values():
        assert f"<td>{group['auc']:.3f}<small>" in page


def test_what_has_no_rows_behind_it_says_how_to_get_it():
    page = report("m.forest")
    for what in "Accuracy", "Settled predictions", "Results by site", "Calibration":
        assert f"{what}: <b>not measured</b>" in page
    assert "--oob" in page
    assert "need a file of test rows" in error("report", "m.forest", "--subgroup", "sex")


def test_out_of_bag_votes_fill_the_whole_page():
    trained = summary("train", "test.csv", "--label", "ill", "--site-column", "site", "--trees", 20, "--oob", "-o", "m")
    page = report(trained["model"])
    assert "out-of-bag rows" in page
    assert "not measured" not in page


@pytest.mark.parametrize("labels", [pl.lit("same"), pl.col("age") % 40], ids=["one class", "forty classes"])
def test_any_number_of_classes_has_a_page(labels):
    ROWS.with_columns(ill=labels).write_csv("test.csv")
    run("train", "test.csv", "--label", "ill", "--trees", 3, "-o", "m.forest")
    assert "It was right for" in report("m.forest", "test.csv")


def test_a_private_model_gets_no_figures_that_its_budget_does_not_cover():
    run("train", "test.csv", "--label", "ill", "--site-column", "site", "--epsilon", 2, "-o", "m.forest")
    assert "--held-out" in error("report", "m.forest", "test.csv")
    assert "epsilon 2" in report("m.forest")
    assert "budget does not cover those rows" in report("m.forest", "test.csv", "--held-out")


def test_the_error_curve_ends_at_the_error():
    parts = site_rows(ROWS)
    trial = trial_of(small_forest(), parts, evaluate_rows(small_forest(), parts), ONE_THREAD)
    assert (trial.errors[-1].trees, trial.sample_rows) == (20, 400)
    assert trial.errors[-1].error == pytest.approx(1 - trial.evaluation.overall.accuracy.value)


def test_the_order_shown_is_the_one_that_training_took():
    turns = []

    def watch(requests, replies):
        if all(isinstance(request, Grow) and request.turn == 0 for request in requests.values()):
            turns.append([len(requests[site].ids) if site in requests else 0 for site in "abcde"])

    forest = train(site_rows(ROWS), Settings(n_estimators=40), PublicSchema(), watch=watch)
    np.testing.assert_allclose(order_of(forest).shares, np.transpose(turns) / 40)
    assert not order_of(replace(forest, settings=Settings(order="fixed"))).is_fair


def test_a_notebook_shows_a_fitted_model():
    rows = ROWS.rename(AWKWARD, strict=False)
    model = RelayForestClassifier(10, oob_score=True, n_jobs=1)
    assert "relayforest-summary" not in model._repr_mimebundle_()["text/html"]
    html = model.fit(rows.drop("ill", "site"), rows["ill"], sites=rows["site"])._repr_mimebundle_()["text/html"]
    assert html == model._repr_html_()
    assert f"accuracy {model.oob_score_:.1%}" in html
    assert "&lt;script&gt;" in html
    assert "<script" not in html


def test_a_class_that_training_lacked_can_be_named():
    ROWS.with_columns(ill=pl.when(pl.col("age") > 80).then(pl.lit("unsure")).otherwise("ill")).write_csv("test.csv")
    assert "--extra-class" in error("report", "m.forest", "test.csv")
    options = "m.forest", "test.csv", "--extra-class", "unsure"
    assert f"right for <b>{summary('evaluate', *options)['accuracy']:.1%}</b>" in report(*options)
