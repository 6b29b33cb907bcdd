"""The rows that experiments train on: scikit-learn's bundled tables, and made-up ones whose truth is known."""

from functools import cache

import numpy as np
from sklearn import datasets

from relayforest.partition import deal
from relayforest.research.experiments.lab import Data, Lab

TABLES = ("wine", "breast cancer", "digits")


@cache
def bundled(name: str) -> Data:
    """One of `TABLES`, or "iris"."""
    return Data(*getattr(datasets, "load_" + name.replace(" ", "_"))(return_X_y=True))


def split(lab: Lab, data: Data, test_share: float = 0.25) -> tuple[Data, Data]:
    """Training rows and test rows, at random."""
    rows, n_test = lab.random.permutation(len(data.y)), round(test_share * len(data.y))
    return data.take(rows[n_test:]), data.take(rows[:n_test])


def dealt(lab: Lab, data: Data, partition: str, n_sites: int) -> Data:
    """Dealt again until each site has ten rows, so that all take part."""
    while True:
        sites = deal(partition, data.X, data.y, n_sites, random_state=lab.random)
        if np.bincount(sites, minlength=n_sites).min() >= 10:
            return data._replace(sites=sites)


def clouds(lab: Lab, n_rows: int, n_sites: int = 1, distance: float = 2.0) -> Data:
    """Two normal classes in ten dimensions, whose means are this far apart. The sites are alike."""
    y = lab.random.integers(2, size=n_rows)
    X = lab.random.normal(size=(n_rows, 10)) + y[:, None] * distance / np.sqrt(10)
    return Data(X, y, np.arange(n_rows) % n_sites)


def grid(n_steps: int) -> np.ndarray:
    """The middles of equal cells of the unit square."""
    steps = (np.arange(n_steps) + 0.5) / n_steps
    return np.column_stack([np.repeat(steps, n_steps), np.tile(steps, n_steps)])
