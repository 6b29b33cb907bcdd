"""A small table with every kind of column, and models of it."""

import numpy as np
import pandas as pd

from relayforest import RelayForestClassifier, load
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.file import write_forest


def mixed_rows(n_rows=400, n_classes=3, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "dose": np.where(random.random(n_rows) < 0.2, np.nan, random.normal(size=n_rows)),
            "ward": random.choice([*"abcdefg", None], n_rows),
            "stamp": 1.7e9 + random.integers(0, 40, n_rows),
            "grade": pd.Categorical(random.choice([0, 2, 10], n_rows)),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 30, n_rows), "D"),
        }
    )
    score = X.dose.fillna(2) + X.ward.isin(["b", "e"]) + (X.stamp - 1.7e9) / 20 + (X.grade == 2) * X.day.dt.day / 15
    return X, np.array(pd.qcut(score + random.normal(0, 0.5, n_rows), n_classes, labels=False))


def fitted(X, y, **settings):
    model = RelayForestClassifier(**{"n_estimators": 10, "random_state": 0, "n_jobs": 1} | settings)
    return model.fit(X, y, sites=np.arange(len(y)) % 3)


def calibrated(model, folder, **changes):
    calibration = Calibration(
        0.005, 1.7, tuple(np.linspace(-0.6, 0.4, len(model.classes_)).tolist()), rows=100, **changes
    )
    write_forest(model.forest_.with_section(CALIBRATION, calibration), folder / "calibrated.forest")
    return load(folder / "calibrated.forest")
