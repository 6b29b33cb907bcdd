"""Made-up rows with each kind of outcome, and the words of a page."""

import re

import numpy as np
import polars as pl
from command_line import run
from markupsafe import Markup
from small_forest import patients

OUTCOMES = {
    "classes": ("--label", "ill"),
    "many classes": ("--label", "grade"),
    "number": ("--target", "stay"),
    "survival": ("--time", "days", "--event", "died"),
    "causes": ("--time", "days", "--event", "cause"),
}


def rows_with(outcome, n_rows, seed):
    """Ten years of age add 1 to the log odds, 2 to the stay and 0.5 to the logarithm of the hazard."""
    rows, random = patients(n_rows, seed), np.random.default_rng(seed + 100)
    age = rows["age"].to_numpy()
    due, left = random.exponential(400 * np.exp((55 - age) / 20)), random.uniform(0, 1500, n_rows)
    rows = rows.with_columns(
        grade=pl.Series(np.digitize(age + random.normal(0, 12, n_rows), [35, 50, 65, 80])),
        stay=(age / 5 + random.normal(0, 2, n_rows)).round(1),
        days=np.minimum(due, left).round(),
        died=(due < left).astype(int),
        cause=(due < left) * random.integers(1, 3, n_rows),
    )
    return rows.select("age", "dose", "sex", "site", *OUTCOMES[outcome][1::2])


def trained(folder, outcome, *options, n_rows=1500):
    """The paths of a model and of test rows for it."""
    data, test, model = (folder / f"{outcome}{ending}" for ending in (".csv", "-test.csv", ".forest"))
    rows_with(outcome, n_rows, 0).write_csv(data)
    rows_with(outcome, 800, 1).write_csv(test)
    run("train", data, *OUTCOMES[outcome], "--site-column", "site", "--trees", 10, *options, "-o", model)
    return model, test


def words(page, section=None):
    part = f'<section id="{section}">(.*?)</section>' if section else "<main>(.*)"
    return Markup(re.search(part, page, re.DOTALL)[1].replace("><", "> <")).striptags()
