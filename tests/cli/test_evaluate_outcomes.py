"""`evaluate`, `calibrate` and validation, on a model of each outcome."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from carried_federation import CarriedFederation
from click.testing import CliRunner
from command_line import csv_rows, error, run, summary
from direct_federation import DirectFederation
from scipy.special import expit
from sklearn import metrics
from sksurv.metrics import brier_score, concordance_index_censored, cumulative_dynamic_auc
from sksurv.util import Surv

from relayforest import load
from relayforest.cli import main
from relayforest.data.frames import as_table
from relayforest.forest.file import read_forest, write_forest
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.protocol.policy import Policy
from relayforest.runtime.adapting import write_adapted

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
OUTCOMES = {
    "classes": ("--label", "status"),
    "number": ("--target", "stay"),
    "survival": ("--time", "days", "--event", "died"),
    "causes": ("--time", "days", "--event", "cause"),
}
MAIN = {"classes": "auc", "number": "rmse", "survival": "c_index", "causes": "c_index"}
SAVED = Path(__file__).parents[1] / "forest/saved"


@cache
def patients(outcome, n_rows, seed, shift=0.0, slope=1.0):
    rng = np.random.default_rng(seed)
    age, dose, weight = rng.normal(size=(3, n_rows)).round(2)
    score = shift + slope * (age + 0.7 * np.abs(dose) - 0.5)
    wait, end = rng.exponential(300 / np.exp(score)), rng.uniform(0, 900, n_rows)
    columns = {
        "status": np.where(rng.random(n_rows) < expit(score - 1), "died", "survived"),
        "stay": 20 + 4 * score + rng.normal(0, 3 / slope, n_rows),
        "days": np.minimum(wait, end),
        "died": (wait < end) * 1,
        "cause": (wait < end) * rng.integers(1, 3, n_rows),
    }
    features = {"age": age, "dose": dose, "weight": weight, "site": rng.choice(list("abc"), n_rows)}
    return pl.DataFrame(features | {name: columns[name] for name in OUTCOMES[outcome][1::2]})


def train(outcome, *options, rows=None, output="m.forest"):
    (patients(outcome, 1500, 0) if rows is None else rows).write_csv("train.csv")
    options = *OUTCOMES[outcome], "--site-column", "site", "--trees", 20, "--seed", 0, *options
    return summary("train", "train.csv", *options, "-o", output)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_numbers_metrics_are_scikit_learns():
    train("number")
    (rows := patients("number", 600, 1)).write_csv("test.csv")
    result, model = summary("evaluate", "m.forest", "test.csv", "--site-column", "site"), load("m.forest")
    for found, own in [(result, rows), (result["by_site"]["b"], rows.filter(site="b"))]:
        truth, (low, high) = own["stay"].to_numpy(), model.predict_interval(own).T
        assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, model.predict(own)))
        assert found["r_squared"] == pytest.approx(model.score(own, truth))
        assert found["coverage"] == pytest.approx(np.mean((low <= truth) & (truth <= high)))
    start = read_forest("m.forest").linear_start().predict(as_table(rows))
    assert result["linear"][0]["linear"] == pytest.approx(metrics.root_mean_squared_error(rows["stay"], start))
    assert "--at is for" in error("evaluate", "m.forest", "test.csv", "--at", 5)


@pytest.mark.parametrize(("floor", "tolerance"), [(1, 1e-9), (3, 0.025)])
def test_survivals_metrics_are_scikit_survivals(floor, tolerance):
    train("survival")
    (rows := patients("survival", 900, 1)).write_csv("test.csv")
    options = "--at", "365,90,5000", "--floor", floor, "--site-column", "site", "--csv", "m.csv"
    result, model = summary("evaluate", "m.forest", "test.csv", *options), load("m.forest")
    outcome, alive = Surv.from_arrays(rows["died"] == 1, rows["days"]), model.predict_survival(rows, [90, 365])
    index = concordance_index_censored(outcome["event"], outcome["time"], model.predict(rows))[0]
    assert result["c_index"] == pytest.approx(index, abs=tolerance)
    areas, briers = (
        cumulative_dynamic_auc(outcome, outcome, -alive, [90, 365])[0],
        brier_score(outcome, outcome, alive, [90, 365])[1],
    )
    assert [one["auc"] for one in result["horizons"]] == pytest.approx([*areas, None], abs=tolerance)
    assert [one["brier"] for one in result["horizons"]] == pytest.approx([*briers, None], abs=tolerance)
    assert max(point["time"] for group in result["risk_groups"] for point in group["curve"]) < 1200
    lines = {(one["by"], one["figure"], one["at"]): one["value"] for one in csv_rows(Path("m.csv").read_text())}
    assert float(lines["overall", "auc", "90"]) == pytest.approx(result["horizons"][0]["auc"])


def test_the_study_chooses_the_horizons_and_an_unknown_event_is_an_error():
    Path("study.toml").write_text("horizons = [365, 30]")
    trained = train("survival", "--study", "study.toml", "--validate", "kfold:2")
    for result in trained["validation"], summary("evaluate", "m.forest", "train.csv"):
        assert [one["time"] for one in result["horizons"]] == [30, 365]
    patients("causes", 100, 1).rename({"cause": "died"}).write_csv("test.csv")
    assert "none of the model's codes" in error("evaluate", "m.forest", "test.csv")


@pytest.mark.parametrize("mode", [(), ("--exact",)])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_validation_shows_the_linear_start_and_the_sites_and_foretells_new_rows(outcome, mode):
    validation = train(outcome, "--validate", "leave-site-out", *mode)["validation"]
    patients(outcome, 3000, 1).write_csv("test.csv")
    main, tested = MAIN[outcome], summary("evaluate", "m.forest", "test.csv")
    assert validation[main] == pytest.approx(tested[main], rel=0.15)
    versus = validation["linear"][0]
    assert (versus["metric"], versus["forest"]) == (main, pytest.approx(validation[main]))
    assert versus["difference_interval"][0] <= versus["forest"] - versus["linear"] <= versus["difference_interval"][1]
    low, high = validation["across_sites"][0]["prediction"]
    assert all(low < site[main] < high for site in validation["by_site"].values())
    shown = run("evaluate", "m.forest").stdout
    assert all(words in shown for words in ("Against the regression", "By site", "range at a new site"))


def test_every_table_is_about_the_models_positive_class():
    validation = train("classes", "--validate", "kfold:2")["validation"]
    assert validation["positive"] == "died"
    assert {one["of"] for one in validation["across_sites"]} == {None, "died"}
    shown = run("evaluate", "m.forest").stdout
    assert "By site. The positive class is “died”." in shown
    assert not any(name in shown for name in ("'survived'", "“survived”"))
    patients("classes", 800, 1).write_csv("test.csv")
    assert summary("calibrate", "m.forest", "test.csv", "--threshold", 0.2, "-o", "m2.forest")["positive"] == "died"


@pytest.mark.parametrize("outcome", ["classes", "number", "survival"])
def test_ids_reach_the_intervals(outcome):
    def width(result):
        return np.ptp(result[f"{MAIN[outcome]}_interval"])

    once = patients(outcome, 600, 0).with_row_index("who")
    results = []
    for rows in once, pl.concat([once] * 3):
        results.append(
            train(outcome, "--exact", "--id", "who", "--validate", "leave-site-out", rows=rows)["validation"]
        )
    assert (results[1]["rows"], results[1]["people"]) == (1800, 600)
    assert width(results[1]) == pytest.approx(width(results[0]), rel=0.2)
    once.write_csv("once.csv")
    plain, tripled = (summary("evaluate", "m.forest", name, "--id", "who") for name in ("once.csv", "train.csv"))
    assert width(tripled) == pytest.approx(width(plain), rel=0.01)
    assert tripled["certificate"] is None


def calibration(result):
    one = result["classes"][0] if "classes" in result else result.get("horizons", [None, result])[1]
    return one["calibration_intercept"], one["calibration_slope"]


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_calibration_suits_a_model_to_another_population(outcome):
    train(outcome, "--exact", rows=patients(outcome, 4000, 0))
    for seed, name in enumerate(["held.csv", "new.csv"], 1):
        patients(outcome, 8000, seed, 1, 0.5).write_csv(name)
    run("calibrate", "m.forest", "held.csv", "-o", "m2.forest")
    before, after = summary("evaluate", "m.forest", "m2.forest", "new.csv")
    assert calibration(before)[0] > 0.3
    assert calibration(before)[1] < 0.8
    assert calibration(after)[0] == pytest.approx(0, abs=0.45 if outcome == "number" else 0.25)
    assert calibration(after)[1] == pytest.approx(1, abs={"classes": 0.3, "causes": 0.45}.get(outcome, 0.2))
    assert calibration(after)[1] > 1.2 * calibration(before)[1]
    if outcome == "number":
        assert before["coverage"] < 0.7
        assert after["coverage"] == pytest.approx(0.9, abs=0.035)
    run("calibrate", "m2.forest", "held.csv", "-o", "m3.forest")
    assert Path("m2.forest").read_bytes() == Path("m3.forest").read_bytes()


@pytest.mark.parametrize("outcome", ["classes", "number", "survival"])
def test_a_training_site_can_move_the_model_to_its_own_rate(outcome):
    own = patients(outcome, 700, 1, 1.2).with_columns(site=pl.lit("d"))
    train(outcome, rows=pl.concat([patients(outcome, 2100, 0), own]))
    own.write_csv("own.csv")
    patients(outcome, 4000, 2, 1.2).write_csv("new.csv")
    assert summary("calibrate", "m.forest", "own.csv", "--intercept-only", "-o", "mine.forest")["slope"] == 1
    before, after = summary("evaluate", "m.forest", "mine.forest", "new.csv")
    assert abs(calibration(after)[0]) < calibration(before)[0] / 2


@pytest.mark.parametrize("options", [("--vote", "share"), ("--exact",), "one site"])
def test_calibration_refuses_the_training_rows_and_writes_nothing(options):
    def takes_new_rows(seed):
        noise = np.random.default_rng(seed).normal(size=(2000, 15))
        rows = patients("classes", 2000, 10 + seed).hstack(pl.DataFrame(noise))
        rows[1000:].write_csv("new.csv")
        if options == "one site":
            train("classes", "--trees", 100, rows=rows[:1000].with_columns(site=pl.lit("a")))
        else:
            train("classes", "--trees", 100, *options, rows=rows[:1000])
        assert "seem to have trained" in error("calibrate", "m.forest", "train.csv", "-o", "m2.forest")
        assert not Path("m2.forest").exists()
        run("calibrate", "m.forest", "train.csv", "--held-out", "-o", "m3.forest")
        return CliRunner().invoke(main, ["calibrate", "m.forest", "new.csv", "-o", "m3.forest"]).exit_code == 0

    # One exact model in 15 is so timid that new rows look like its own, as the manual says.
    assert any(map(takes_new_rows, range(4 if options == ("--exact",) else 1)))


def test_the_results_in_a_model_of_format_1_are_shown():
    results = summary("evaluate", SAVED / "format-1-sections.forest")
    assert [(one["linear"], one["design"] is None) for one in results] == [([], True), ([], False)]
    assert "Confusion" in run("evaluate", SAVED / "format-1-sections.forest").stdout


@pytest.mark.parametrize("outcome", [OutcomeColumns("stay", "number"), OutcomeColumns("days", "survival", "cause")])
def test_real_sites_score_a_model_under_masks_and_adapt_it(outcome, tmp_path):
    federation, kind = DirectFederation(tmp_path), "causes" if outcome.event else "number"
    for seed, site in enumerate("abc"):
        patients(kind, 1200, seed, 1.5 * (site == "a")).drop("site").write_csv(federation.files[site])
        patients(kind, 300, 10 + seed).drop("site").write_csv(f"test-{site}.csv")
        federation.start(site, label=outcome, policy=Policy(scores_by_site=True), test_path=f"test-{site}.csv")
    federation.sites["a"].on_result = lambda site, forest, path: write_adapted("own.forest", site, forest)
    write_forest(federation.train(label=outcome), "m.forest")
    stored, exact = summary("evaluate", "m.forest"), summary("evaluate", "m.forest", *Path().glob("test-*.csv"))
    assert stored[MAIN[kind]] == pytest.approx(exact[MAIN[kind]], rel=0.04)
    assert [one["rows"] for one in stored["by_site"].values()] == [300] * 3
    adapted = read_forest("own.forest").calibration
    assert (adapted.slope, adapted.rows) == (1, pytest.approx(60, abs=32))  # 5% of 1,200, give or take 8
    assert np.mean(adapted.intercepts) > 0


def test_a_job_that_only_scores_does_not_print_the_old_validation(tmp_path):
    train("classes", "--validate", "kfold:2")
    federation = CarriedFederation(tmp_path, ("--score", "m.forest"), terms=())
    for seed, site in enumerate("abc"):
        patients("classes", 100, seed).drop("site").write_csv(federation.files[site])
        federation.terms[site] = "--test", federation.files[site], "--adapted", "own.forest", *OUTCOMES["classes"]
    federation.finish()
    assert not Path("own.forest").exists()  # these sites set no rows aside
    own = "--folder", federation.folder("coordinator"), "--once", "-o", "again.forest"
    shown = run("coordinator", federation.kits / "coordinator", *federation.job, *own).stdout
    assert "Test rows" in shown
    assert "Validation" not in shown


def test_a_noisy_model_that_is_too_timid_can_be_calibrated_on_new_rows():
    train("classes", "--no-exact", rows=patients("classes", 900, 0, 0, 0.4))
    patients("classes", 2000, 1, 0, 1.5).write_csv("new.csv")
    assert summary("calibrate", "m.forest", "new.csv", "-o", "m2.forest")["slope"] > 1.4
