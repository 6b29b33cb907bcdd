"""A formula's regression against statsmodels and lifelines on the pooled rows, and against a known truth.

exact:    how far estimates and errors differ from the pooled ones, without noise
coverage: with noise, how often 95% intervals hold a known truth, and how wide they are
real:     with noise, how often they hold the pooled estimate of a real outcome
rare:     with noise, how often a level with few events is marked as not estimable
speed:    the seconds of a fit
"""

import re
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import polars as pl
import statsmodels.api as sm
from lifelines import CoxPHFitter
from public_tables import ESTIMATORS, Split, print_details, print_table, read, run_parts
from timing import CORES, fastest

from relayforest.settings import DEFAULT_FLOOR

N_RUNS, N_REAL_RUNS, N_PEOPLE, N_SITES, FIRST_SEED = 1000, 100, 1500, 4, 10_000


class Case(NamedTuple):
    table: str
    outcome: str
    formula: str

    @property
    def regression(self) -> str:
        return {"classes": "Logistic", "number": "Linear", "survival": "Cox"}[self.outcome]


_STROKE = "AGE + RSBP + RDELAY + SEX * RATRIAL + RSLEEP + RCT + RVISINF + RASP3"
_WARFARIN = "age + height + log(weight) + gender + race + vkorc1_1639_consensus + amiodarone"
_BREAST = "age + size + grade + log(nodes + 1) + log(pgr + 1) + log(er + 1) + meno * hormon + size:meno"
TEN_TERMS = (
    Case("stroke", "classes", _STROKE),
    Case("regression/warfarin", "number", _WARFARIN),
    Case("survival/rotterdam_gbsg", "survival", _BREAST),
)
OTHERS = (
    Case("heart", "classes", "age + thalach + sex * exang + chol + trestbps + oldpeak"),
    Case("regression/abalone", "number", "sex + length + height + log(whole_weight) + shell_weight"),
    Case("survival/ist", "survival", _STROKE),
    Case("survival/support2", "survival", "age + sex + dzgroup + scoma + meanbp + log(crea)"),
    Case("survival/lung", "survival", "age + sex"),
)
JOBS = {
    "Alone": {},
    "With `strata(site)`": {},
    "With trees": {"n_estimators": None},
    "In 8 exchanges": {"exchanges": 8},
    "Validated, in 10": {"exchanges": 10, "validate": "kfold:3"},
}


class Cohort(NamedTuple):
    X: pd.DataFrame
    y: Any
    sites: np.ndarray

    def take(self, rows: np.ndarray) -> "Cohort":
        return Cohort(*(one.iloc[rows].reset_index(drop=True) for one in (self.X, self.y)), self.sites[rows])


@cache
def complete_rows(folder: Path, case: Case) -> Cohort:
    table = read(folder, case.table)
    columns = [name for name in table.columns if name in re.findall(r"\w+", case.formula)]
    table = table.drop_nulls(columns)
    if "site" in table:
        table = table.filter(pl.len().over("site") >= DEFAULT_FLOOR)  # a smaller site takes no part
    table = pd.DataFrame(table.to_dict(as_series=False))
    y = table[["time", "event"]] if case.outcome == "survival" else table["label"]
    if case.outcome == "classes":
        y = (y == y.value_counts().idxmin()) * 1
    sites = table["site"].to_numpy() if "site" in table else np.arange(len(table)) % N_SITES
    return Cohort(table[columns], y, sites)


def terms_of(formula: str, X: pd.DataFrame) -> pd.DataFrame:
    """By patsy, under our names."""
    terms = patsy.dmatrix(formula, X, patsy.EvalEnvironment([{"log": np.log}]), return_type="dataframe")
    return terms.iloc[:, 1:].rename(columns=lambda name: re.sub(r"\[T\.(.*?)\]", r" = \1", name).replace(":", " : "))


def pooled(case: Case, rows: Cohort, has_strata: bool = False) -> pd.DataFrame:
    """The `estimate` and the `error` of each term."""
    terms = terms_of(case.formula, rows.X)
    if case.outcome == "survival":
        table, options = terms.join(rows.y).assign(site=rows.sites), {"precision": 1e-10, "r_precision": 1e-12}
        table, strata = (table, "site") if has_strata else (table.drop(columns="site"), None)
        fit = CoxPHFitter().fit(table, "time", "event", strata=strata, fit_options=options)
        return pd.DataFrame({"estimate": fit.params_, "error": fit.standard_errors_})
    constants = pd.get_dummies(rows.sites if has_strata else np.zeros(len(terms)), dtype=float)
    family = sm.families.Binomial() if case.outcome == "classes" else sm.families.Gaussian()
    fit = sm.GLM(rows.y, terms.join(constants), family).fit(tol=1e-12)
    return pd.DataFrame({"estimate": fit.params, "error": fit.bse}).loc[terms.columns]


def ours(case: Case, rows: Cohort, has_strata: bool = False, **settings: Any) -> pd.DataFrame:
    settings = {
        "n_estimators": 0,
        "n_jobs": 1,
        "exact": False,
        "formula": case.formula + " + strata(site)" * has_strata,
    } | settings
    settings |= {"positive": 1} if case.outcome == "classes" else {}
    with warnings.catch_warnings(action="ignore"):
        model = ESTIMATORS[case.outcome](**settings).fit(rows.X, rows.y, sites=rows.sites)
    return pd.DataFrame(model.forest_.coefficients).set_index("term")


def exact(folder: Path) -> None:
    lines = []
    for case in *TEN_TERMS, *OTHERS:
        rows, gaps = complete_rows(folder, case), []
        for has_strata in False, True:
            theirs = pooled(case, rows, has_strata)
            own = ours(case, rows, has_strata, exact=True).loc[theirs.index]
            gaps.append([abs(own[name] - theirs[name]) / theirs["error"] for name in ("estimate", "error")])
        worst = (f"{gap:.1g}" for gap in np.max(gaps, axis=(0, 2)))
        lines.append([case.table.split("/")[-1], case.regression, f"{len(rows.X):,}", len(theirs), *worst])
    print_table(["Table", "Regression", "Rows", "Terms", "Estimates", "Errors"], sorted(lines, key=lambda one: one[1]))


def simulated(case: Case, population: Cohort, truth: pd.Series, seed: int, sites_differ: bool) -> Cohort:
    """Real rows, with an outcome that follows the `truth`. Sites that differ do so in their people and their risks."""
    random = np.random.default_rng(seed)
    X = population.take(random.integers(len(population.X), size=N_PEOPLE)).X
    score = terms_of(case.formula, X).reindex(columns=truth.index, fill_value=0).to_numpy() @ truth.to_numpy()
    spread = 1.5 * population.y.std() if case.outcome == "number" else 1
    order = score / score.std() * sites_differ + 2 * random.normal(size=N_PEOPLE)
    sites = order.argsort().argsort() * N_SITES // N_PEOPLE
    score += sites_differ * spread * np.linspace(-0.5, 0.5, N_SITES)[sites]
    score -= terms_of(case.formula, population.X[:5000]).to_numpy().mean(axis=0) @ truth.to_numpy()
    if case.outcome == "survival":
        due, left = 3000 * (random.exponential(size=N_PEOPLE) / np.exp(score)) ** 0.8, random.uniform(0, 5000, N_PEOPLE)
        return Cohort(X, pd.DataFrame({"time": np.ceil(np.minimum(due, left)), "event": (due <= left) * 1}), sites)
    if case.outcome == "classes":
        return Cohort(X, pd.Series((score + random.logistic(size=N_PEOPLE) > 1.2) * 1, name="label"), sites)
    return Cohort(X, pd.Series(30 + score + spread / 2 * random.normal(size=N_PEOPLE), name="label"), sites)


def write_study(case: Case, population: Cohort, truth: pd.Series, path: Path) -> Path:
    y = pd.concat([simulated(case, population, truth, seed, False).y for seed in range(50)])
    X = pl.DataFrame(population.X.to_dict("list"))
    X = pl.concat([X] * (len(y) // len(X) + 1))[: len(y)]
    y = pl.DataFrame(y.to_dict("list")) if case.outcome == "survival" else y.to_numpy()
    if case.outcome == "number":
        y[:2] = np.mean(y) + np.ptp(y) * np.array([-1, 1])
    return Split(X, y, None, X, y, case.outcome).write_study(path)


def one_run(folder: Path, case: Case, truth: pd.Series, has_strata: bool, settings: dict, run: int) -> np.ndarray:
    """For each term, whether its interval holds the truth, and its width over the pooled one. Both are NaN if it is
    not estimable, and the width in all but the first runs."""
    rows = simulated(case, complete_rows(folder, case), truth, FIRST_SEED + run, has_strata)
    own = ours(case, rows, has_strata, random_state=FIRST_SEED + run, **settings).loc[truth.index]
    holds = ((own["low"] < truth) & (truth < own["high"])).astype(float).where(own["error"].notna())
    errors = pooled(case, rows, has_strata)["error"].loc[truth.index] if run < N_REAL_RUNS else np.nan
    return np.array([holds, own["error"] / errors])


def coverage(folder: Path) -> None:
    lines = []
    for case in TEN_TERMS:
        population = complete_rows(folder, case)
        truth = pooled(case, population)["estimate"]
        for job, settings in JOBS.items():
            with tempfile.TemporaryDirectory() as place, ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
                if "exchanges" in settings:
                    settings = settings | {"study": write_study(case, population, truth, Path(place, "study.toml"))}
                run = partial(one_run, folder, case, truth, "strata" in job, settings)
                holds, widths = np.swapaxes([*pool.map(run, range(N_RUNS), chunksize=20)], 0, 1)
            lacking, holds, widths = np.isnan(holds).mean(axis=0), np.nanmean(holds, 0), np.nanmean(widths, 0)
            print_details(
                [f"{case.regression}: {job}", "Coverage", "Width", "Not estimable"],
                ([name, *np.round(own, 3)] for name, *own in zip(truth.index, holds, widths, lacking, strict=True)),
            )
            covers = f"{100 * holds.mean():.1f} ({100 * holds.min():.1f} to {100 * holds.max():.1f})"
            lines.append([case.regression, job, covers, f"{widths.mean():.2f} ({widths.max():.2f})"])
    print_table(["Regression", "Job", "Coverage, % (by term)", "Width (widest term)"], lines)


def real(folder: Path) -> None:
    straight = TEN_TERMS[2]._replace(formula=_BREAST.replace("log(nodes + 1)", "nodes"))
    lines = []
    for case, term in (TEN_TERMS[2], "size"), (TEN_TERMS[2], "log(nodes + 1)"), (straight, "nodes"):
        rows = complete_rows(folder, case)
        estimate, error = pooled(case, rows).loc[term]
        runs = pd.DataFrame(ours(case, rows, random_state=FIRST_SEED + run).loc[term] for run in range(N_REAL_RUNS))
        ratios = estimate + error * np.array([0, -1.96, 1.96]), runs[["estimate", "low", "high"]].median()
        holds, noted = (runs["low"] < estimate) & (estimate < runs["high"]), runs["note"].astype(bool)
        cells = ("{:.3f} ({:.3f} to {:.3f})".format(*np.exp(one)) for one in ratios)
        lines.append([f"`{term}`", *cells, holds.sum(), noted.sum()])
    print_table(["Term", "Pooled hazard ratio", "With noise, median", "Runs that hold it", "Runs with a note"], lines)


def rare(folder: Path) -> None:
    """The level has twice as many people without an event as with one, and at least twelve."""
    counts, lines = (2, 5, 9, 15, 20, 30), []
    with tempfile.TemporaryDirectory() as place:
        (study := Path(place, "study.toml")).write_text('columns.ward.levels = ["usual", "rare"]')
        for case in TEN_TERMS[::2]:
            population, marked = complete_rows(folder, case), np.zeros(len(counts), int)
            truth, wider = pooled(case, population)["estimate"], case._replace(formula=case.formula + " + ward")
            for (at, count), seed in product(enumerate(counts), FIRST_SEED + np.arange(N_REAL_RUNS)):
                rows = simulated(case, population, truth, seed, False)
                events, others = (np.flatnonzero(np.c_[rows.y][:, -1] == value) for value in (1, 0))
                rows.X["ward"] = "usual"
                rows.X.loc[[*events[:count], *others[: max(2 * count, 12)]], "ward"] = "rare"
                marked[at] += np.isnan(ours(wider, rows, study=study, random_state=seed)["error"]["ward = rare"])
            lines.append([case.regression, *marked])
    print_table(["Events at the level", *map(str, counts)], lines)


def speed(folder: Path) -> None:
    lines = []
    for case in TEN_TERMS:
        for n_rows in N_PEOPLE, 300_000:
            population, random = complete_rows(folder, case), np.random.default_rng(0)
            rows = population.take(random.integers(len(population.X), size=n_rows))
            rows = rows._replace(sites=np.arange(n_rows) % N_SITES)
            fits = {mode: partial(ours, case, rows, exact=mode == "exact", n_jobs=CORES) for mode in ("noise", "exact")}
            seconds = fastest(fits | {"pooled": partial(pooled, case, rows)}, enough=20)
            lines.append([case.regression, f"{n_rows:,}", *(f"{one:.2g}" for one in seconds.values())])
    print_table(["Regression", "Rows", "With noise", "Exact", "statsmodels or lifelines"], lines)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (exact, coverage, real, rare, speed)}, __doc__)
