from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import csv_rows, error, run, summary
from noisy_rows import noisy, of_outcome

import relayforest
from relayforest.forest.file import fingerprint, read_forest


@pytest.fixture
def table(tmp_path):
    X, y, sites = noisy(300, noise=0.2)
    pl.DataFrame(X, list("abcd")).with_columns(label=y, site=sites).write_csv(tmp_path / "all.csv")
    return tmp_path / "all.csv"


def training(table, *options, name="m.forest"):
    return (
        "train",
        table,
        "--label",
        "label",
        "--site-column",
        "site",
        "--seed",
        0,
        "-o",
        table.with_name(name),
        *options,
    )


def test_train_and_describe_show_what_python_reads(table):
    trained = summary(*training(table, "--oob", "--vote", "pooled", "--trees", "auto", "--settled-share", 0.4))
    path = table.with_name("m.forest")
    described, model = summary("describe", path), relayforest.load(path)
    assert trained["oob_score"] == described["oob_score"] == model.oob_score_
    by_site = trained["out_of_bag"]["evaluation"]["by_site"]
    assert {site: metrics["accuracy"] for site, metrics in by_site.items()} == model.oob_score_by_site_
    assert trained["settling"]["reached"]
    assert trained["settling"]["points"][-1]["trees"] == trained["trees"]
    assert list(described["importances"].values()) == model.feature_importances_.tolist()
    text = run("describe", path).stdout
    assert all(part in text for part in (f"{model.oob_score_:.1%}", "Settled 40%", "Breiman", "Permutation", "agree"))


def test_predict_marks_the_rows_that_python_marks(table):
    run(*training(table, "--trees", 100, "--vote", "share"))  # fitted votes may settle every row of so small a table
    path = table.with_name("m.forest")
    marks = [row["settled"] == "true" for row in csv_rows(run("predict", path, table, "--stability").stdout)]
    assert marks == relayforest.load(path).predict_settled(pl.read_csv(table)).tolist()
    assert 0 < sum(marks) < 300
    assert "settled" not in csv_rows(run("predict", path, table).stdout)[0]


def test_a_warm_start_writes_the_model_of_one_run(table):
    path = table.with_name("m.forest")
    run(*training(table, "--trees", 4, "--vote", "share"))
    run(*training(table, "--trees", 9, "--vote", "share", "--warm-start", path))
    run(*training(table, "--trees", 9, "--vote", "share", name="whole.forest"))
    assert fingerprint(read_forest(path)) == fingerprint(read_forest(table.with_name("whole.forest")))
    assert "every fold" in error(*training(table, "--trees", 12, "--warm-start", path, "--validate", "kfold:2"))


def test_validation_and_out_of_bag_metrics_go_together(table):
    metrics = summary(*training(table, "--trees", 10, "--exact", "--oob", "--validate", "kfold:2"))
    assert metrics["oob_score"] == pytest.approx(metrics["validation"]["accuracy"], abs=0.45)  # on 30 rows


@pytest.mark.parametrize(("kind", "fact"), [("classes", "positive"), ("number", "target"), ("survival", "causes")])
@pytest.mark.parametrize(
    ("settings", "mode"),
    [({"exact": True}, "exact"), ({}, "differentially private"), ({"random_state": 0}, "seeded trial")],
)
def test_describe_says_how_any_model_was_trained(kind, fact, settings, mode, tmp_path):
    X, _, sites = noisy(900)
    estimator, y = of_outcome(kind, 2 * X[:, 0], np.random.default_rng(0))
    model, path = estimator(5, oob_score=True, **settings).fit(X, y, sites=sites), tmp_path / "m.forest"
    model.save(path)
    found, text = summary("describe", path, "--coefficients"), run("describe", path, "--coefficients").stdout
    assert found["mode"].startswith(mode)
    assert found.get("budget") == ("epsilon 8, delta 1e-06" if mode == "differentially private" else None)
    assert (found["training"]["simulated"], found["training"]["floor"]) == (True, 3)
    assert found["oob_score"] == model.oob_score_
    assert [one["estimate"] for one in found["coefficients"]] == [one.estimate for one in model.forest_.coefficients]
    assert all(part in text for part in (fact, mode, "simulated", "Rows set aside", "train with --formula"))
    assert all(one["error"] is None for one in found["coefficients"])
    assert "coefficients" not in summary("describe", path)


@pytest.mark.parametrize("name", ["oblique", "private", "sections"])
def test_describe_reads_format_1(name):
    path = Path(__file__).parent.parent / f"forest/saved/format-1-{name}.forest"
    found = summary("describe", path)
    assert found["mode"] == ("differentially private" if name == "private" else "exact")
    assert sum(found["importances"].values()) == pytest.approx(1)
    assert "top splits" in run("describe", path).stdout
    assert "no regression" in error("describe", path, "--coefficients")
