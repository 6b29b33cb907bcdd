"""The methods paragraph says what a fit kept, and nothing else."""

import numpy as np
import pytest
from made_up_outcomes import fit

from relayforest.report.methods import methods_paragraph

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
X = np.random.default_rng(0).normal(size=(3000, 4))
BENT = X[:, 0] + X[:, 1] ** 2 + X[:, 2] * X[:, 3] * 2 > 1


def paragraph(y, **settings):
    forest = fit("classes", X, y, n_estimators=40, **settings).forest_
    return methods_paragraph(forest, None), forest


@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
def test_blind_splits_are_claimed_only_where_they_were_made(exact):
    text, forest = paragraph(BENT, exact=exact)
    stages = forest.record.stages
    assert text.startswith("A logistic regression with curves for non-linear effects and corrections from 40 trees was")
    assert stages.site_splits + stages.blind_splits == forest.trees.sizes.sum()
    assert ("synthetic rows" in text) == (stages.blind_splits > 0) == (not exact)
    assert ("exponential mechanism" in text) != exact
    assert "random forest" not in text
    assert "better than a constant" not in text


def test_trees_that_were_not_kept_are_not_claimed():
    found = [paragraph(np.random.default_rng(seed).random(3000) < 0.01, random_state=seed) for seed in range(4)]
    dropped = [(text, forest) for text, forest in found if not forest.record.rounds_kept]
    assert dropped
    for text, forest in dropped:
        assert not forest.fitted_votes.leaves.steps.any()
        assert "add nothing to the predictions" in text
        assert not any(claim in text for claim in ("corrections from", "synthetic rows", "exponential mechanism"))


def test_counted_votes_are_a_random_forest():
    assert paragraph(BENT, vote="pooled")[0].startswith("A random forest of 40 trees was trained at 3 sites")
