"""Known ways to read single rows from a job. Each must succeed against an exact job, and fail against the default."""

import itertools

import numpy as np
import pandas as pd
import pytest
from msgspec import structs
from scipy import sparse
from scipy.sparse.linalg import lsqr

from relayforest import tuning
from relayforest.data.frames import as_table
from relayforest.estimators.inputs import training_set
from relayforest.forest.file import read_forest, write_forest
from relayforest.protocol import coordinator
from relayforest.protocol.pool import POOL
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.training.choosing import ChooseSplits
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.sums import SumByLeaf
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.trees.nodes import NODE
from relayforest.trees.route import leaves

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
N_SITES = 3


@pytest.fixture(autouse=True)
def trees_are_kept(monkeypatch):
    """The labels here are coin flips, so a fit would drop its trees, and leave the readers nothing to read."""
    monkeypatch.setattr(tuning, "DROP_TREES_PROBABILITY", 2)


def both_modes(reading):
    return reading(True), reading(False)


def trained(X, y, exact, watch=None, seed=0, **settings):
    """The classes are declared, so that the default is not saved by leaving a rare one unnamed."""
    data = training_set(X, y, np.arange(len(y)) % N_SITES)
    given = structs.replace(data.given, declared=True)
    return train(data.by_site(), Settings(exact=exact, random_state=seed, **settings), given, watch=watch)


def coin_flips(n_rows, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n_rows, 8)), random.integers(2, size=n_rows)


def leaf_places(forest, X):
    """For each tree and row, the place of its leaf among all leaves of the forest."""
    trees = forest.trees
    return trees.leaf_numbers()[trees.first_nodes()[:-1, None] + leaves(trees, forest.bin(X))]


def memberships(forest, X):
    """Leaves by rows."""
    places, shape = leaf_places(forest, X), (forest.trees.first_leaves()[-1], len(X))
    return sparse.csr_array((np.ones(places.size), (places.ravel(), np.arange(places.size) % len(X))), shape)


def insides(forest, X):
    """For each tree, which rows each node holds. The sides of split k are the nodes 2k + 1 and 2k + 2."""
    for tree, leaf in enumerate(leaves(forest.trees, forest.bin(X))):
        parents = forest.trees.splits(np.array([tree])).splits[:, NODE]
        inside = np.arange(2 * len(parents) + 1)[:, None] == leaf
        for split, parent in reversed(list(enumerate(parents))):
            inside[parent] = inside[2 * split + 1] | inside[2 * split + 2]
        yield inside


def share_right(scores, y):
    return np.mean((scores > np.median(scores)) == y)


def test_least_squares_over_the_leaves_of_a_saved_file(tmp_path):
    X, y = coin_flips(300)

    def reading(exact):
        write_forest(trained(X, y, exact), tmp_path / "m.forest")
        forest = read_forest(tmp_path / "m.forest")
        rows, votes = memberships(forest, X), forest.fitted_votes.leaves.steps[:, 0]
        return share_right(lsqr(rows, votes * (rows.sum(axis=1) + 3.0), damp=3)[0], y)

    exact, default = both_modes(reading)
    assert exact > 0.85
    assert default < 0.66


def test_least_squares_over_the_sums_that_the_coordinator_gets():
    X, y = coin_flips(300)

    def reading(exact):
        sums = []

        def note(requests, replies):
            request = requests[POOL].counts if hasattr(requests.get(POOL), "counts") else next(iter(requests.values()))
            first = request.parts[0] if isinstance(request, SumsAtOnce) else request
            if isinstance(first, SumByLeaf):
                total = sum(replies.values())
                total = total * request.step(1) if POOL not in requests else total
                sums.append((first, total if first is request else request.totals(total)[0]))

        forest = trained(X, y, exact, note)
        rows, first = memberships(forest, X), forest.trees.first_leaves()
        blocks = [rows[first[request.first_tree] : first[request.end_tree]] for request, _ in sums]
        totals = [total.reshape(block.shape[0], -1)[:, 0] for block, (_, total) in zip(blocks, sums, strict=True)]
        return share_right(lsqr(sparse.vstack(blocks), np.concatenate(totals), damp=3 if exact else 20)[0], y)

    exact, default = both_modes(reading)
    assert exact > 0.9
    assert default < 0.7


def test_a_row_with_a_class_of_its_own_is_rebuilt_from_the_leaves_that_vote_for_it():
    possible = np.array(list(itertools.product(range(4), repeat=6)), float)

    def is_rebuilt(exact, seed):
        random = np.random.default_rng(seed)
        X, y = possible[random.integers(len(possible), size=300)], np.append(2, random.integers(2, size=299))
        forest = trained(X, y, exact, seed=seed, n_estimators=40)
        votes, places = forest.fitted_votes.leaves.steps[:, 2], leaf_places(forest, possible)
        in_best_leaf = votes[places] == votes[places].max(axis=1, keepdims=True)
        return np.array_equal(possible[in_best_leaf.sum(axis=0).argmax()], X[0])

    exact, default = both_modes(lambda exact: sum(is_rebuilt(exact, seed) for seed in range(8)))
    assert exact >= 4  # a row that is set aside has no vote
    assert default <= 1  # a guess may be right


def test_two_jobs_that_differ_by_one_row_give_its_label_and_levels(monkeypatch):
    random, surveys, fit_forest = np.random.default_rng(0), [], coordinator.fit_forest
    X, y = pd.DataFrame(random.choice(list("abcd"), (300, 4)), columns=list("pqrs")), random.integers(3, size=300)

    def noted(mode, spending, survey, *others):
        surveys.append(survey)
        return fit_forest(mode, spending, survey, *others)

    def is_read(exact, row):
        """Both jobs have the same seed, and each other row is at the same site in both."""
        order = np.append(np.delete(np.arange(300), row), row)
        forest, _ = (trained(X.iloc[kept], y[kept], exact, n_estimators=1) for kept in (order, order[:-1]))
        whole, less = surveys[-2:]
        columns = np.split(whole.bin_rows - less.bin_rows, forest.schema.first_bins[1:-1])
        guess = [(whole.class_rows - less.class_rows).argmax(), *(column.argmax() for column in columns)]
        return guess == [y[row], *forest.bin(as_table(X)).bins[:, row]]

    monkeypatch.setattr(coordinator, "fit_forest", noted)
    assert both_modes(lambda exact: sum(is_read(exact, row) for row in range(5))) in [(5, 0), (5, 1)]


def test_the_contrast_of_each_split_at_the_site_of_a_row():
    """A split that suits a row's label puts it on the side where the site's other rows are more like it."""

    def reading(exact, seed):
        X, y = coin_flips(300, seed)
        forest, leaning, rows = trained(X, y, exact, seed=seed), np.zeros(len(y)), np.arange(len(y))
        same_site = (rows[:, None] % N_SITES == rows % N_SITES) - np.eye(len(y))
        for inside in insides(forest, X):
            means = (inside * (y - 0.5)) @ same_site / (inside @ same_site + 1)
            leaning += ((means[1::2] - means[2::2]) * (1.0 * inside[1::2] - inside[2::2])).sum(axis=0)
        return share_right(leaning, y)

    exact, default = both_modes(lambda exact: np.mean([reading(exact, seed) for seed in range(4)]))
    assert exact > 0.68
    assert default < 0.62


def test_a_side_that_needs_a_row_to_meet_the_floor_proves_it_a_member():
    (X, y), outsiders, floor = coin_flips(900), coin_flips(900, seed=1)[0], 10
    sites = np.arange(len(y)) % N_SITES

    def reading(exact):
        """The shares of members and of outsiders without whom a side that their site made would be under the floor."""
        makers = [[] for _ in range(40)]  # the site that made each split of each tree

        def note(requests, replies):
            for site, request in requests.items():
                if isinstance(request, Grow | ChooseSplits):
                    reply, ids = replies[site], request.ids
                    counts = reply.counts if isinstance(request, Grow) else [len(reply) // len(ids)] * len(ids)
                    for tree, count in zip(ids, counts, strict=True):
                        makers[tree] += [int(site)] * count

        forest = trained(X, y, exact, note, min_samples_leaf=floor, n_estimators=len(makers))
        members, accused = np.zeros((2, len(y)), bool)
        for made, own, others in zip(makers, insides(forest, X), insides(forest, outsiders), strict=True):
            at_site, sides = np.repeat(made, 2)[:, None] == sites, slice(1, 2 * len(made) + 1)
            sizes = (own[sides] & at_site).sum(axis=1, keepdims=True)
            members |= (own[sides] & at_site & (sizes - 1 < floor)).any(axis=0)
            accused |= (others[sides] & at_site & (sizes < floor)).any(axis=0)
        return members.mean(), accused.mean()

    (members, accused), (members_by_default, accused_by_default) = both_modes(reading)
    assert members > 0.2
    assert accused == 0
    assert members_by_default < accused_by_default + 0.1
