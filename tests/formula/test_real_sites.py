"""A formula between real parties, through every message's bytes and under masks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from carried_federation import CarriedFederation
from command_line import summary
from direct_federation import DirectFederation, Stopped
from formulas import FORMULA, STUDIES, TRUTH, fitted, patients, pooled, terms_of
from lifelines import CoxPHFitter
from made_up_outcomes import ESTIMATORS
from study_jobs import WARY, carried_out

from relayforest import load
from relayforest.errors import Refusal
from relayforest.forest.file import read_forest
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.regression.formula.sums import SumFormula
from relayforest.protocol.training.sums import SumByLeaf
from relayforest.settings import Settings
from relayforest.study.file import read_study

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice", "ignore:.*lifelines")
STRATA = FORMULA + " + strata(site)"
ALONE = f'formula = "{STRATA}"\ntrees = 0\n'


def written(folder, kind, keys, weights=None):
    """The study's path and the rows, with a file for each of the sites a, b and c."""
    X, y, sites = patients(kind, 2400, apart=1)
    for site, name in enumerate("abc"):
        table = pd.concat([X if weights is None else X.assign(weight=weights), y], axis=1)
        table[sites == site].to_csv(folder / f"{name}.csv", index=False)
    (folder / "study.toml").write_text(keys + STUDIES[kind])
    return folder / "study.toml", X, y, sites


def started(federation, study, **terms):
    for name in federation.names:
        federation.start(name, policy=WARY.under(study), study=study, **terms)
    return federation


def trained(federation, study, **changes):
    return carried_out(federation, study, **{"settings": study.resolve(Settings(random_state=1))} | changes)


def estimates_of(forest):
    return np.array([(one.estimate, one.error) for one in forest.coefficients if one.term != "(intercept)"]).T


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_exact_sites_with_weights_give_the_pooled_estimates(tmp_path, kind):
    federation, weights = (
        DirectFederation(tmp_path),
        np.random.default_rng(0).uniform(1, 2, 2400) * np.tile([1, 2, 4], 800),
    )
    path, X, y, sites = written(tmp_path, kind, ALONE + "exact = true\nlargest_weight = 8\n", weights)
    forest = trained(started(federation, study := read_study(path), weight_column="weight"), study)
    (estimates, errors), expected = estimates_of(forest), pooled(kind, terms_of(X), y, sites, weights)
    np.testing.assert_allclose(estimates / errors, expected[0] / errors, atol=0.02 if kind == "survival" else 1e-4)
    np.testing.assert_allclose(errors, expected[1], rtol=0.02 if kind == "survival" else 1e-4)


def test_sites_keep_their_own_baselines_over_a_restart_and_stay_within_their_allowance(tmp_path):
    federation = DirectFederation(tmp_path)
    study = read_study(written(tmp_path, "survival", ALONE)[0])

    def stop(count):
        if (tmp_path / "a" / "sent.log").read_text().count("SumFormula") == 5:
            raise Stopped

    started(federation, study, seed=None).after_round = stop
    with pytest.raises(Stopped):
        trained(federation, study)
    started(federation, study, seed=None).after_round = lambda count: None
    estimates, errors = estimates_of(trained(federation, study, restart=False))
    assert (abs(estimates - TRUTH) < 4.5 * errors).all()
    asked = set(
        pd.Series((tmp_path / "a" / "sent.log").read_text().split())
        .str.extract(r"^(Sum[A-Z]\w+|Choose\w+|Grow)")[0]
        .dropna()
    )
    assert asked == {"SumFormula"}


@pytest.mark.parametrize(
    "change", [{"formula": "age"}, {"formula": "age", "incomplete": "drop"}, {"incomplete": "drop"}]
)
def test_a_site_takes_the_formula_only_from_its_own_study(tmp_path, change):
    federation = DirectFederation(tmp_path)
    study = read_study(written(tmp_path, "classes", "" if "formula" in change else ALONE)[0])
    with pytest.raises(Refusal, match="only from its own study"):
        trained(started(federation, study), study, settings=replace(study.resolve(Settings(random_state=1)), **change))


def test_a_site_refuses_the_sums_of_trees_and_of_another_formula(tmp_path):
    design = fitted("classes", *patients("classes", 300), "age", exact=True).forest_.equation.design
    point = type("Point", (), {"design": design})
    asked = SumFormula(None, point, (), noise=None, largest=1)
    leaves = SumByLeaf(None, 0.0, 0, 1, noise=None, largest=1)
    asked.require_part_of(alone := JobTerms(formula="age", has_trees=False))
    SumsAtOnce.of([asked, leaves]).require_part_of(replace(alone, has_trees=True))
    for request in leaves, SumsAtOnce.of([asked, leaves]), Grow(None, None):
        with pytest.raises(Refusal, match="no part of the job"):
            request.require_part_of(alone)
    for terms in replace(alone, formula="bmi"), replace(alone, drops_incomplete=True):
        with pytest.raises(Refusal, match="another formula"):
            SumsAtOnce.of([asked]).require_part_of(terms)


@pytest.mark.parametrize(
    ("keys", "n_trips"),
    [
        (ALONE, 8),
        (ALONE + 'validate = "kfold:2"\n', 10),
        (ALONE.replace("= 0", "= 5"), 8),
        (ALONE + "exact = true\n", 8),
    ],
    ids=["alone", "validated", "trees", "exact"],
)
def test_through_a_folder_it_keeps_to_its_trips_and_each_site_gets_its_own_baseline(tmp_path, keys, n_trips):
    federation = CarriedFederation(tmp_path, ("--study", tmp_path / "study.toml"))
    path, X, y, sites = written(tmp_path, "survival", f"{keys}exchanges = {n_trips}\n")
    federation.terms = {name: ("--study", path, "--adapted", tmp_path / f"{name}-own.forest") for name in "abc"}
    federation.finish()
    assert federation.trips == n_trips or ("exact" in keys and federation.trips < n_trips)
    estimates, errors = estimates_of(read_forest(federation.model("a")))
    assert (abs(estimates - TRUTH) < 4.5 * errors).all()

    table = pd.DataFrame(terms_of(X)).rename(columns=str).assign(site=sites)
    cox = CoxPHFitter().fit(table.join(y), "time", "event", strata="site")
    for site, name in (0, "a"), (2, "c"):
        expected = cox.predict_survival_function(table[sites == site], [200, 700]).mean(axis=1)
        models = load(tmp_path / f"{name}-own.forest"), load(federation.model(name))
        own, shared = (
            abs(model.predict_survival(X[sites == site], [200, 700]).mean(axis=0) - expected).max() for model in models
        )
        assert own < 0.025 < shared
    assert "rows" in summary("describe", tmp_path / "a-own.forest", "--coefficients")["equation"]
