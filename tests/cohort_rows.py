"""Made-up sites' files, and their cohort as the command line writes it."""

import numpy as np
import pandas as pd
from command_line import run

OUTCOMES = {
    "classes": ("--label", "ill"),
    "number": ("--target", "stay"),
    "survival": ("--time", "days", "--event", "died"),
    "causes": ("--time", "days", "--event", "cause"),
}
FEATURES = ["age", "size", "ph", "smoker", "cost", "arm", "ward"]
STUDY = """
label = "ill"
features = ["age", "size", "ph", "smoker", "cost", "arm", "ward"]
[columns]
ill.levels = ["no", "yes"]
age.range = [0, 120]
size.range = [0, 1000]
ph.range = [6, 9]
smoker.range = [0, 1]
cost.range = [0, 1e6]
arm.levels = ["drug", "placebo"]
ward.levels = ["east", "north", "west"]
"""


def people(n_rows, seed, outcome="classes", effect=0.5):
    """`effect` is the log hazard ratio of the placebo."""
    random = np.random.default_rng(seed)
    age, arm = random.normal(62, 11, n_rows).round(), random.choice(["drug", "placebo"], n_rows)
    due, left = random.exponential(700 * np.exp(-effect * (arm == "placebo"))), random.uniform(200, 1500, n_rows)
    columns = {
        "age": age,
        "size": np.where(random.random(n_rows) < 0.2, np.nan, random.lognormal(3, 0.5, n_rows).round(1)),
        "ph": random.normal(7.4, 0.06, n_rows).round(3),
        "smoker": (random.random(n_rows) < 0.3).astype(int),
        "cost": (random.random(n_rows) < 0.4) * random.gamma(4, 100, n_rows).round(),
        "arm": arm,
        "ward": random.choice(["east", "north", "west", None], n_rows, p=[0.4, 0.3, 0.2, 0.1]),
        "ill": np.where(age + random.normal(0, 12, n_rows) > 72, "yes", "no"),
        "stay": (age / 5 + random.normal(0, 2, n_rows)).round(1),
        "days": np.minimum(due, left).round(),
        "died": (due < left).astype(int),
        "cause": (due < left) * random.integers(1, 3, n_rows),
    }
    return pd.DataFrame(columns)[[*FEATURES, *OUTCOMES[outcome][1::2]]]


def three_sites(outcome="classes", n_rows=600, seed=0, **more):
    return {site: people(n_rows, 10 * seed + at, outcome, **more) for at, site in enumerate("abc")}


class Numbers:
    """A cohort's CSV."""

    def __init__(self, path):
        self.lines = pd.read_csv(
            path, dtype={"level": str}, keep_default_na=False, na_values={"value": "", "error": ""}
        )
        self._by_key = {tuple(line[:4]): line[4:] for line in self.lines.itertuples(index=False)}

    def __call__(self, column, statistic, group="all", level=""):
        return self.with_error(column, statistic, group, level)[0]

    def with_error(self, column, statistic, group="all", level=""):
        return self._by_key[column, level, group, statistic]

    def of(self, statistic, group="all"):
        return self.lines.query("statistic == @statistic and group == @group").dropna()


def described(folder, tables, *options):
    """The numbers, with the `page` and what was `said`."""
    for site, table in tables.items():
        table.to_csv(folder / f"{site}.csv", index=False)
    files = [folder / f"{site}.csv" for site in tables]
    result = run("cohort", *files, *options, "-o", folder / "cohort.html", "--csv", folder / "cohort.csv")
    numbers = Numbers(folder / "cohort.csv")
    numbers.page, numbers.said, numbers.printed = (
        (folder / "cohort.html").read_text("utf-8"),
        result.stderr,
        result.stdout,
    )
    return numbers
