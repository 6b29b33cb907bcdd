"""Rows with a known regression of ten terms, and the same regression by other libraries on the pooled rows."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter
from made_up_outcomes import fit

FORMULA = "age + pressure + log(crp) + bmi + grade + diabetes + sex * er"
EFFECTS = {
    "age": 0.04,
    "pressure": 0.01,
    "log(crp)": 0.35,
    "bmi": 0.0,
    "grade = b": 0.3,
    "grade = c": 0.7,
    "diabetes": 0.5,
    "sex = m": 0.3,
    "er = pos": -0.4,
    "sex = m : er = pos": 0.2,
}
TRUTH = np.array([*EFFECTS.values()])
COLUMNS = """
features = ["age", "pressure", "crp", "bmi", "grade", "diabetes", "sex", "er"]
[columns]
age.range = [0, 130]
pressure.range = [30, 260]
crp.range = [0, 2000]
bmi.range = [5, 60]
diabetes.range = [0, 1]
grade.levels = ["a", "b", "c"]
sex.levels = ["f", "m"]
er.levels = ["neg", "pos"]
"""
STUDIES = {
    "classes": f'label = "y"{COLUMNS}y.levels = [0, 1]\n',
    "number": f'target = "y"{COLUMNS}y.range = [-10, 30]\n',
    "survival": f'time = "time"\nevent = "event"{COLUMNS}time.range = [0, 1500]\nevent.levels = [0, 1]\n',
}


def terms_of(X):
    is_male, is_positive = X["sex"] == "m", X["er"] == "pos"
    own = X["age"], X["pressure"], np.log(X["crp"]), X["bmi"], X["grade"] == "b", X["grade"] == "c", X["diabetes"]
    return np.column_stack([*own, is_male, is_positive, is_male & is_positive]).astype(float)


def patients(kind, n_rows, seed=0, n_sites=3, apart=0.0, frailty=0.0):
    """X, y and the sites. Sites that are `apart` differ in age, in risk, and in the shape of their hazard."""
    random = np.random.default_rng(seed)
    sites = np.arange(n_rows) % n_sites
    own = apart * np.linspace(-1, 1, n_sites)[sites]
    age = random.normal(size=n_rows) + 0.6 * own
    X = pd.DataFrame(
        {
            "age": (60 + 10 * age).round(),
            "pressure": 130 + 15 * (0.5 * age + 0.87 * random.normal(size=n_rows)),
            "crp": random.lognormal(1, 1, n_rows),
            "bmi": random.normal(27, 4, n_rows),
            "grade": random.choice(list("abc"), n_rows, p=[0.3, 0.45, 0.25]),
            "diabetes": (random.random(n_rows) < 0.2) * 1,
            "sex": random.choice(["f", "m"], n_rows),
            "er": random.choice(["neg", "pos"], n_rows, p=[0.3, 0.7]),
        }
    )
    score = terms_of(X) @ TRUTH - 4.4 + 0.7 * own + frailty
    if kind == "classes":
        return X, pd.Series((score + random.logistic(size=n_rows) > 1.4) * 1, name="y"), sites
    if kind == "number":
        return X, pd.Series(10 + score + 1.5 * random.normal(size=n_rows), name="y"), sites
    due = 1000 * (random.exponential(size=n_rows) / np.exp(score)) ** (1 / (1.3 + 0.3 * own))
    left = random.uniform(0, 1400, n_rows)
    return X, pd.DataFrame({"time": np.ceil(np.minimum(due, left)), "event": (due <= left) * 1}), sites


def fitted(kind, X, y, sites=3, formula=FORMULA, **settings):
    return fit(kind, X, y, sites, **{"n_estimators": 0, "formula": formula} | settings)


def found(model, names=EFFECTS):
    """The estimates and the errors of these terms."""
    terms = {one.term: (one.estimate, one.error) for one in model.forest_.coefficients}
    return np.array([terms[name] for name in names]).T


def pooled(kind, terms, y, strata=None, weights=None, ids=None):
    """The estimates and the errors. Without strata, an intercept comes last."""
    if kind == "survival":
        others = {"strata": strata, "weights_col": weights, "cluster_col": ids}
        others = {name: values for name, values in others.items() if values is not None}
        table = pd.DataFrame(terms).rename(columns=str).assign(**y.reset_index(drop=True), **others)
        options = {name: name for name in others} | {"robust": weights is not None}
        cox = CoxPHFitter().fit(table, "time", "event", **options, fit_options={"precision": 1e-10})
        return cox.params_.to_numpy(), cox.standard_errors_.to_numpy()
    constants = np.ones((len(y), 1)) if strata is None else pd.get_dummies(strata).to_numpy(float)
    family = sm.families.Binomial() if kind == "classes" else sm.families.Gaussian()
    errors = {"cov_type": "nonrobust" if weights is None else "HC0"}
    if ids is not None:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": ids}}
    result = sm.GLM(np.asarray(y), np.hstack([terms, constants]), family, var_weights=weights).fit(tol=1e-12, **errors)
    n_given = terms.shape[1] + (strata is None)
    return result.params[:n_given], result.bse[:n_given]
