import numpy as np
import plain_method as plain
import pytest
from scipy.stats import chi2_contingency, chisquare
from watched_run import noisy_table, watched_run

from relayforest.data.frames import as_table
from relayforest.protocol.training.labels import Label
from relayforest.settings import preset

NO_CHANCE = {"bootstrap": False, "node_bootstrap": False, "max_features": None}


@pytest.mark.parametrize(("n_sites", "n_classes"), [(1, 2), (1, 3), (3, 2), (3, 3)])
def test_each_split_has_the_best_score_and_the_best_cut_and_each_site_grows_until_pure(n_sites, n_classes):
    X, y = noisy_table(210, n_classes)
    run = watched_run(X, y, np.arange(len(y)) % n_sites, **preset("classic", n_estimators=1, **NO_CHANCE))
    features, splits = run.forest.schema.features, plain.tree_splits(run.forest.trees, 0)
    assert len(splits) > 20
    for site, before, after in run.visits(0):
        reach = plain.rows_at_nodes(splits[:after], run.bins[site])
        for split in splits[before:after]:
            bins, labels, chosen = (
                run.bins[site][:, reach[split[0]]],
                run.labels[site][reach[split[0]]],
                split[1] & 0xFFFF,
            )
            scores = {
                j: [plain.score(feature, bins[j], labels, nudge) for nudge in (-1e-9, 1e-9)]
                for j, feature in enumerate(features)
                if len(set(bins[j])) > 1
            }
            assert max(scores[chosen]) >= max(map(min, scores.values())) - 1e-9
            if features[chosen].kind != "text" or len(set(labels)) == 2:
                best = max(plain.gain(side, labels) for side in plain.all_sides(features[chosen], bins[chosen]))
                assert plain.gain(plain.goes_right(split, bins), labels) == pytest.approx(best)
        for leaf in plain.leaves_of(splits[:after]):
            alike = np.unique(run.bins[site][:, reach[leaf]], axis=1).shape[1] == 1
            assert alike or len(set(run.labels[site][reach[leaf]])) <= 1


def test_gini_selection_takes_the_best_cut_of_any_feature():
    X, y = noisy_table(120)
    run = watched_run(X, y, n_estimators=1, selector="gini", **NO_CHANCE)
    splits = plain.tree_splits(run.forest.trees, 0)
    for split, reach in zip(splits, plain.rows_at_nodes(splits, run.bins["all"])[splits[:, 0]], strict=True):
        bins, labels = run.bins["all"][:, reach], run.labels["all"][reach]
        sides = [side for one in zip(run.forest.schema.features, bins, strict=True) for side in plain.all_sides(*one)]
        assert plain.gain(plain.goes_right(split, bins), labels) == pytest.approx(
            max(plain.gain(s, labels) for s in sides)
        )


def test_with_both_bootstraps_trees_are_distributed_as_the_plain_ones():
    X, y = noisy_table(40)
    run, random = watched_run(X, y, **preset("classic", n_estimators=2000)), np.random.default_rng(0)
    bins, labels, trees = run.bins["all"], run.labels["all"], run.forest.trees
    bags = random.integers(0, len(y), (120, len(y)))
    grown = [plain.grow(run.forest.schema.features, bins[:, bag], labels[bag], len(y), random) for bag in bags]

    sizes = [len(splits) for splits in grown]
    assert abs(np.mean(sizes) - trees.sizes.mean()) < 4 * np.std(sizes) / np.sqrt(len(sizes))
    roots = [splits[0][1] for splits in grown], [plain.tree_splits(trees, tree)[0, 1] & 0xFFFF for tree in range(2000)]
    assert chi2_contingency([np.bincount(features, minlength=4) for features in roots]).pvalue > 1e-4


def test_each_tree_visits_every_site_once_in_a_uniform_order_of_its_own():
    X, y = noisy_table(30)
    run = watched_run(X, y, np.arange(30) % 3, **preset("classic", n_estimators=600))
    orders = ["".join(site for site, *_ in run.visits(tree)) for tree in range(600)]
    kinds, counts = np.unique(orders, return_counts=True)
    assert list(kinds) == ["012", "021", "102", "120", "201", "210"]
    assert chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("vote", ["count", "share"])
def test_sites_name_their_majorities_and_the_forest_adds_them_up(vote):
    X, y = noisy_table(150, 3)
    run = watched_run(X, y, np.arange(150) % 3, **preset("classic", n_estimators=3, vote=vote))
    first, new = run.forest.trees.first_nodes(), run.forest.bin(as_table(noisy_table(50, seed=1)[0]))
    named = {site: reply.dense(request.size()).reshape(-1, 3) for site, request, reply in run.of_kind(Label)}
    totals = np.zeros((new.n_rows, 3))
    for tree in range(3):
        splits = plain.tree_splits(run.forest.trees, tree)
        reach = {site: plain.rows_at_nodes(splits, bins) for site, bins in run.bins.items()}
        for leaf in plain.leaves_of(splits):
            for site, labels in run.labels.items():
                counts, said = np.bincount(labels[reach[site][leaf]], minlength=3), named[site][first[tree] + leaf]
                assert said.sum() == counts.any()
                assert said @ counts == counts.max()
            votes = sum(said[first[tree] + leaf] for said in named.values())
            totals[plain.rows_at_nodes(splits, new.bins)[leaf]] += votes / (votes.sum() if vote == "share" else 1)
    np.testing.assert_allclose(run.forest.predict(new), totals / totals.sum(axis=1, keepdims=True), atol=1e-6)


def test_explore_takes_a_random_candidate():
    X, y = noisy_table(300)
    X["answer"] = y
    for explore, expected in (0, 1), (0.5, 0.6):
        trees = watched_run(X, y, n_estimators=2000, max_depth=1, explore=explore, **NO_CHANCE).forest.trees
        assert np.mean(trees.splits().splits[:, 1] & 0xFFFF == 4) == pytest.approx(expected, abs=0.05)


def test_dividing_a_resamples_statistic_ends_the_favour_for_many_levels():
    def share_of_roots(deflate):
        roots = []
        for seed in range(25):
            random = np.random.default_rng(seed)
            X = np.column_stack(
                [random.choice(list("abcdefghijklmnopqrst"), 400), *random.choice(["u", "v"], (4, 400))]
            )
            settings = {"n_estimators": 20, "max_depth": 1, "max_features": None, "deflate": deflate}
            roots += list(
                watched_run(X, random.integers(0, 2, 400), **settings).forest.trees.splits().splits[:, 1] & 0xFFFF
            )
        return np.mean(np.array(roots) == 0)

    assert share_of_roots(deflate=True) < 0.3 < 0.55 < share_of_roots(deflate=False)
