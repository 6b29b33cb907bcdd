"""python survival_comprisk.py FOLDER THREADS, for benchmarks/other_outcomes.py.

It reads train.csv, which starts with the time and the event, and test.csv. It writes the seconds, then the risks.
"""

import sys
import timeit
from pathlib import Path

import numpy as np
from comprisk import CompetingRiskForest

folder, threads = Path(sys.argv[1]), int(sys.argv[2])
train, test = (np.loadtxt(folder / name, delimiter=",") for name in ("train.csv", "test.csv"))
forest = CompetingRiskForest(n_jobs=threads, random_state=0)


def fit(rows, n_trees):
    forest.set_params(n_estimators=n_trees).fit(rows[:, 2:], rows[:, 0], rows[:, 1].astype(int))


fit(train[:300], 2)  # compiles its kernels
seconds = timeit.timeit(lambda: fit(train, 100), number=1)
np.savetxt(folder / "result.txt", [seconds, *forest.predict(test)])
