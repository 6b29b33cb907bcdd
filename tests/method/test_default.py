import numpy as np
import plain_method as plain
import pytest
from relayforest.trees.blend import ANCESTORS_KEPT, LEAST_GUIDE
from sklearn.metrics import roc_auc_score
from watched_run import noisy_table, watched_run

from relayforest import RelayForestClassifier
from relayforest.protocol.counts import Counts
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import Label


def blobs(n_rows, n_classes, n_noise=0, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    centres = 3 * np.column_stack([np.cos(y * 2 * np.pi / n_classes), np.sin(y * 2 * np.pi / n_classes + 0.5)])
    return np.column_stack([centres, np.zeros((n_rows, n_noise))]) + random.normal(size=(n_rows, 2 + n_noise)), y


@pytest.mark.parametrize("n_noise", [0, 40])
def test_refinement_parts_classes_that_never_meet_at_a_site(n_noise):
    (X, y), test = blobs(900, 3, n_noise), blobs(600, 3, n_noise, seed=1)
    assert RelayForestClassifier(30, random_state=0).fit(X, y, sites=y).score(*test) > 0.9
    assert not RelayForestClassifier(5, refine=False).fit(X, y, sites=y).forest_.trees.sizes.any()


def test_later_passes_grow_only_contested_leaves_and_a_tree_stops_by_itself():
    X, y = blobs(300, 3)
    run = watched_run(X, y, y, n_estimators=1, refine=50)
    splits, visits = plain.tree_splits(run.forest.trees, 0), list(run.visits(0))
    n_passes = visits[-1][1] + 1
    assert 2 < n_passes < 50
    for turn in range(1, n_passes):
        before, after = visits[3 * turn][2], visits[3 * turn + 2][3]
        assert after > before or turn == n_passes - 1
        labelling = sum(plain.rows_at_nodes(splits, bins).sum(axis=1) >= 3 for bins in run.bins.values())
        assert all(labelling[node] > 1 for node in splits[before:after, 0] if node <= 2 * before)


def plain_blend(splits, counts, contrast):
    children = {node: [2 * k + 1, 2 * k + 2] for k, node in enumerate(splits[:, 0])}
    halves = {child: counts[node] / 2 for node, both in children.items() for child in both}

    def guide(node):
        below = sum(map(guide, children[node])) if node in children else counts[node] + LEAST_GUIDE
        return below + halves.get(node, 0)

    def spread(node, inherited):
        if node not in children:
            return {node: (counts[node] + inherited) / (counts[node] + inherited).sum()}
        rate = inherited / sum(map(guide, children[node]))
        left, right = (spread(child, halves[child] + rate * guide(child)) for child in children[node])
        return left | right

    def under(node):
        return [shares[node]] if node in shares else [one for child in children[node] for one in under(child)]

    def votes(node, around):
        if node in shares:
            return {node: np.maximum(shares[node] - contrast * around, 0)}
        around = ANCESTORS_KEPT * around + (1 - ANCESTORS_KEPT) * np.mean(under(node), axis=0)
        return votes(children[node][0], around) | votes(children[node][1], around)

    shares = spread(0, 0)
    return votes(0, np.mean(under(0), axis=0))


@pytest.mark.parametrize(("n_classes", "contrast", "dropped"), [(2, 0.65, 0), (3, 0, 0), (6, 0.65, 0.02)])
def test_a_blended_vote_is_the_leafs_shares_less_part_of_its_surroundings(n_classes, contrast, dropped):
    X, y = noisy_table(600, n_classes)
    run = watched_run(X, y, np.arange(600) % 3, n_estimators=2, contrast=contrast)
    final = [(request, reply) for _, request, reply in run.of_kind(Label) if request.kind == "blend"]
    counts = Counts.total([reply for _, reply in final]).dense(final[0][0].size()).reshape(-1, n_classes)
    stored, (entries, classes, values) = np.zeros(counts.shape), run.forest.votes
    stored[np.repeat(np.arange(len(entries)), entries), classes] = values
    for tree, first in enumerate(run.forest.trees.first_nodes()[:-1]):
        for leaf, votes in plain_blend(plain.tree_splits(run.forest.trees, tree), counts[first:], contrast).items():
            np.testing.assert_allclose(stored[first + leaf], votes, atol=dropped + 1e-5)


def risks_and_outcomes(n_rows, intercept, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    risks = 1 / (1 + np.exp(-(intercept + 1.2 * X[:, 0] + 0.6 * X[:, 1])))
    return X, risks, random.random(n_rows) < risks


@pytest.mark.parametrize(("intercept", "n_sites"), [(-4.7, 4), (-4.7, 60), (-1, 4)])
def test_risks_are_right_on_average_and_none_is_cut_to_zero(intercept, n_sites):
    (X, _, y), (new, true, outcomes) = risks_and_outcomes(9000, intercept, 0), risks_and_outcomes(9000, intercept, 1)
    model = RelayForestClassifier(60, random_state=0).fit(X, y, sites=np.arange(9000) % n_sites)
    risks = model.predict_proba(new)[:, 1]
    assert risks.mean() == pytest.approx(y.mean(), rel=0.2)
    assert roc_auc_score(outcomes, risks) > roc_auc_score(outcomes, true) - 0.07
    assert np.mean(risks[outcomes] == 0) < 0.02


@pytest.mark.parametrize(
    ("n_sites", "options", "expected"),
    [(1, {}, True), (2, {}, False), (2, {"max_samples": 0.5}, True), (1, {"bootstrap": False}, False)],
)
def test_the_first_bootstrap_is_on_where_nothing_else_makes_trees_differ(n_sites, options, expected):
    run = watched_run(*noisy_table(60), np.arange(60) % n_sites, n_estimators=1, **options)
    assert run.of_kind(Grow)[0][1].batch.plan.bootstrap == expected


@pytest.mark.parametrize("n_sites", [1, 3])
def test_row_weights_set_the_odds(n_sites):
    y = np.arange(600) % 2
    model = RelayForestClassifier(40, contrast=0, random_state=0)
    model.fit(np.zeros((600, 1)), y, sample_weight=1 + 2 * y, sites=np.arange(600) % n_sites)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.75, abs=0.02)


def test_class_weights_scale_the_odds_and_balanced_goes_by_the_whole_federation():
    X, y = noisy_table(400, 4)
    y, sites = y == 0, np.where(y == 0, 0, np.arange(400) % 3)

    def risks(class_weight):
        return (
            RelayForestClassifier(20, class_weight=class_weight, random_state=0).fit(X, y, sites=sites).predict_proba(X)
        )

    tripled = risks(None) * [1, 3]
    np.testing.assert_allclose(risks({True: 3}), tripled / tripled.sum(axis=1, keepdims=True), atol=1e-9)
    np.testing.assert_allclose(risks("balanced"), risks({True: 3}), atol=1e-9)


def test_no_leaf_is_deeper_than_max_depth_whichever_site_grew_it():
    run = watched_run(*noisy_table(400, 3), np.arange(400) % 4, n_estimators=4, max_depth=4)
    for tree in range(4):
        assert plain.rows_at_nodes(plain.tree_splits(run.forest.trees, tree), run.bins["0"]).sum(axis=0).max() == 5
