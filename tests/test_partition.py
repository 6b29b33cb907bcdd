import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relayforest import partition
from relayforest.errors import DataError, SettingsError

Y = np.repeat(np.arange(10), 200)
X = np.random.default_rng(0).random((len(Y), 1))
NAMES = ["iid", "dirichlet:0.1", "chunks:2", "feature"]


def counts(sites, n_sites):
    """Sites by classes."""
    return np.bincount(sites * 10 + Y, minlength=10 * n_sites).reshape(n_sites, 10)


@given(st.sampled_from(NAMES), st.lists(st.sampled_from("abc"), min_size=1, max_size=30), st.integers(1, 40))
def test_every_row_gets_a_site_and_one_seed_gives_one_dealing(name, labels, n_sites):
    frame = pd.DataFrame({"text": labels, "empty": np.nan})
    sites = partition.deal(name, frame, labels, n_sites, random_state=1)
    assert sites.shape == (len(labels),)
    assert 0 <= sites.min() <= sites.max() < n_sites
    assert (sites == partition.deal(name, frame, labels, n_sites, random_state=1)).all()


@pytest.mark.parametrize("name", ["iid", "feature", "dirichlet:10000", "chunks:300"])
def test_sites_have_the_sizes_asked_for(name):
    sites = partition.deal(name, X, Y, 3, sizes=(7, 2, 1), random_state=0)
    np.testing.assert_allclose(np.bincount(sites), [1400, 400, 200], atol=0 if ":" not in name else 75)


def test_iid_sites_have_every_class():
    assert counts(partition.iid(Y, 4, random_state=0), 4).min() > 25


def test_a_smaller_alpha_gathers_each_class_at_fewer_sites():
    def largest_share(alpha):
        return counts(partition.dirichlet(Y, 10, alpha, random_state=0), 10).max(axis=0).mean() / 200

    assert largest_share(0.01) > 0.75 > largest_share(0.5) > 0.2 > largest_share(100)


def test_chunks_bound_the_sites_of_a_class():
    assert (np.count_nonzero(counts(partition.chunks(Y, 10, 1, random_state=0), 10), axis=1) == 1).all()
    held = counts(partition.chunks(Y, 10, 2, random_state=0), 10)
    assert np.count_nonzero(held, axis=0).max() == 2
    assert (held.sum(axis=1) == 200).all()


def test_feature_sites_hold_slices_that_do_not_overlap():
    steps = np.diff(partition.feature(X, 5, random_state=0)[np.argsort(X[:, 0])])
    assert np.count_nonzero(steps) == 4


@pytest.mark.parametrize(
    ("name", "n_sites", "sizes"),
    [
        ("shards", 2, None),
        ("dirichlet", 2, None),
        ("dirichlet:0", 2, None),
        ("chunks:0", 2, None),
        ("iid", 0, None),
        ("iid", 1001, None),
        ("iid", 2, (1, 2, 3)),
        ("iid", 2, (1, 0)),
    ],
)
def test_what_cannot_be_dealt_is_refused(name, n_sites, sizes):
    with pytest.raises(SettingsError):
        partition.deal(name, X, Y, n_sites, sizes=sizes)


def test_a_missing_label_is_refused():
    with pytest.raises(DataError, match="no label"):
        partition.dirichlet(["a", None], 2, 1)
