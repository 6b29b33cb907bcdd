"""Every way of training, on so few rows that `.ci/run` can repeat it with NUMBA_DISABLE_JIT=1.

Kernels then run as NumPy code, where an index out of range raises. Compiled, it would pass in silence.
"""

import pickle

import numpy as np
import pytest
from mixed_rows import mixed_rows

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, severity = mixed_rows(90, n_classes=3)
SITES = np.arange(len(X)) % 3
TIMES = np.rec.fromarrays([SITES > 0, 100 / (1 + severity) + X.day.dt.day], names="event,time")
SMALL = {"n_estimators": 3, "random_state": 0, "n_jobs": 1}
MODELS = {
    "noise": (RelayForestClassifier(**SMALL), severity, SITES),
    "exact": (RelayForestClassifier(**SMALL, exact=True, oob_score=True), severity > 0, SITES),
    "one site": (RelayForestClassifier(**SMALL, oob_score=True), severity, None),
    "classic": (RelayForestClassifier.preset("classic", **SMALL, oob_score=True), severity, SITES),
    "oblique": (RelayForestClassifier.preset("forest-rc", **SMALL), severity > 0, SITES),
    "number": (RelayForestRegressor(**SMALL, exact=True), severity + SITES / 10, SITES),
    "number at one site": (RelayForestRegressor(**SMALL), severity + SITES / 10, None),
    "survival": (RelayForestSurvival(**SMALL), TIMES, SITES),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_new_rows_alike_after_its_file_is_read(name):
    model, y, sites = MODELS[name]
    model.fit(X, y, sites=sites, sample_weight=1.0 + SITES if name == "exact" else None)
    new = mixed_rows(20, seed=1)[0].assign(stamp=[np.nan, 0, 1.7e9, 1e300] * 5)
    forest, rows = model.forest_, model._rows(new)
    expected = forest.predict(rows)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(forest)).predict(rows), expected)
    assert model.feature_importances_.shape == (X.shape[1],)
    if name == "classic":
        assert model.predict_settled(new).shape == (len(new),)
