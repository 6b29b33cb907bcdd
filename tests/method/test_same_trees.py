"""With counted votes, a seed grows the trees that it grew in earlier releases.

A warm start with out-of-bag votes relies on that, to tell which rows a saved model's trees have seen.
"""

import hashlib

import numpy as np
import pandas as pd
import pytest

from relayforest import RelayForestClassifier

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N_ROWS = 900
# Arithmetic in place of a random generator, whose stream a later NumPy may change.
CELLS = (np.arange(1, N_ROWS + 1)[:, None] ** 2 * (37 + 2 * np.arange(14)) % 1009).astype(float)
X = pd.DataFrame(CELLS[:, :11]).rename(columns=str)
X["0"], X["1"], X["2"] = X["0"].where(CELLS[:, 11] > 150), X["1"] // 400, X["2"] // 990
X["ward"] = [f"w{code:.0f}" for code in CELLS[:, 12] % 9]
Y = (CELLS[:, 3] + CELLS[:, 4] + 100 * (CELLS[:, 12] % 9) + CELLS[:, 13]) // 900
CASES = {
    "one site": ("default", {}, 1, "1c46a987a557"),
    "more candidates than lanes": ("default", {"max_features": 11, "explore": 0.2}, 1, "ae9028fa2cf2"),
    "pooled": ("default", {"exact": True, "vote": "pooled"}, 3, "5a8660c498e2"),
    "classic": ("classic", {}, 3, "d380a33c0f53"),
    "bagging": ("bagging", {}, 1, "7fd4748f0b8b"),
    "oblique": ("forest-rc", {}, 1, "9a5c3e819fa3"),
}


def digest_of(preset, settings, n_sites):
    model = RelayForestClassifier.preset(preset, n_estimators=4, random_state=0, **settings)
    model.fit(X, Y, sites=np.arange(N_ROWS) % n_sites)
    return hashlib.sha256(model.forest_.trees.splits().splits.tobytes()).hexdigest()[:12]


@pytest.mark.parametrize("name", CASES)
def test_a_seed_grows_the_trees_of_earlier_releases(name):
    *job, expected = CASES[name]
    assert digest_of(*job) == expected
