import numpy as np
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

from relayforest.research.experiments.lab import Data, Lab
from relayforest.trees.probes import root_resamples, root_scores


@pytest.fixture
def site():
    lab = Lab(np.random.default_rng(0), quick=True)
    data = Data(
        lab.random.integers([1, 2, 7], size=(90, 3)), lab.random.integers(2, size=90), levels={0: 1, 1: 2, 2: 7}
    )
    return data, lab.visits(lab.fit(data, "classic", n_estimators=1), data)


def test_root_scores_are_pearsons_statistic_and_its_wilson_hilferty_score(site):
    data, visits = site
    two, seven = (chi2_contingency(crosstab(data.X[:, at], data.y).count, correction=False)[0] for at in (1, 2))
    score = (7 / 9 + np.sqrt(6) * ((seven / 6) ** (1 / 3) - 1 + 2 / 54)) ** 3
    expected = [[0, 0, 0], [two, 1, two], [seven, 6, max(score, 0)]]
    np.testing.assert_allclose(root_scores(visits.data, visits.rules), expected, atol=1e-9)


def test_each_resample_is_new_and_as_large_as_the_node(site):
    _, visits = site
    copies = root_resamples(visits.data, visits.rules, 5, 30)
    assert (copies.sum(axis=1) == 90).all()
    assert len(np.unique(copies, axis=0)) == 30
