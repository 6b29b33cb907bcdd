"""A fit in few trips has no rounds in which to recover from a step that overshoots."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from relayforest import RelayForestClassifier

STUDY = """
label = "ill"
features = ["marker", "age", "flag"]
[columns.ill]
levels = [0, 1]
[columns.marker]
range = [0, 100]
[columns.age]
range = [0, 120]
[columns.flag]
range = [0, 1]
"""


def rare_outcome(n_rows, seed):
    """About 1% are ill, mostly among the few with a flag or a high marker."""
    random = np.random.default_rng(seed)
    marker, age = random.lognormal(0, 1, n_rows).clip(0, 100), random.uniform(20, 90, n_rows)
    flag = (random.random(n_rows) < 0.05).astype(int)
    risks = expit(-5.8 + 1.2 * np.log(marker) + (age - 55) / 25 + 2.5 * flag)
    return pl.DataFrame({"marker": marker, "age": age, "flag": flag}), (random.random(n_rows) < risks) * 1, risks


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("exchanges", "exact"), [(5, False), (6, False), (8, False), (10, False), (8, True)])
def test_a_rare_outcome_is_ranked_and_counted_about_right(tmp_path, exchanges, exact, seed):
    (study := tmp_path / "study.toml").write_text(STUDY)
    (X, y, _), (new, new_y, truth) = rare_outcome(20_000, seed), rare_outcome(20_000, 100 + seed)
    model = RelayForestClassifier(study=study, exchanges=exchanges, exact=exact, random_state=seed)
    risks = model.fit(X, y, sites=np.arange(len(y)) % 4).predict_proba(new)[:, 1]
    assert roc_auc_score(new_y, risks) > roc_auc_score(new_y, truth) - 0.035
    assert risks.mean() == pytest.approx(y.mean(), rel=0.5 if exact else 0.25)
