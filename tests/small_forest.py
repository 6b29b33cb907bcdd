"""Made-up patients, and a small forest on them."""

from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

from relayforest.data.frames import as_column, as_table
from relayforest.data.rows import Rows, by_site
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema


def patients(n_rows, seed):
    rng = np.random.default_rng(seed)
    age, dose, sex = rng.integers(20, 90, n_rows), rng.normal(size=n_rows).round(2), rng.choice(["f", "m"], n_rows)
    ill = rng.random(n_rows) < expit((age - 60) / 10 + dose + (sex == "m") - 1)
    site = rng.choice(list("abcde"), n_rows)
    return pl.DataFrame({"age": age, "dose": dose, "sex": sex, "site": site, "ill": np.where(ill, "yes", "no")})


def site_rows(frame):
    rows = Rows(as_table(frame.drop("site", "ill")), as_column(frame["ill"], "ill"))
    return by_site(rows, as_column(frame["site"], "site"))


@cache
def small_forest(n_trees=20, seed=0):
    return train(site_rows(patients(600, 0)), Settings(n_estimators=n_trees, random_state=seed), PublicSchema("ill"))
