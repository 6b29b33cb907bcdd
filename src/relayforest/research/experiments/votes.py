"""How a forest's vote settles as trees are added."""

from collections.abc import Iterator, Sequence

import numpy as np

from relayforest.diagnostics.stability import settled_rows
from relayforest.diagnostics.voters import Voters
from relayforest.forest.forest import Forest
from relayforest.report.charts import GREY, Series
from relayforest.report.scales import Axis
from relayforest.research.experiments.estimates import Mean, Rate, compared, plotted
from relayforest.research.experiments.findings import FALSE_ALARM, Figure, Finding, experiment, near, within
from relayforest.research.experiments.lab import Data, Lab, bundled, votes_of
from relayforest.theory.concentration import error_margin
from relayforest.theory.votes import disagreement_bound, gap_lower_bound, trees_needed, vote_deviation_bound
from relayforest.threads import ONE_THREAD
from relayforest.trees.binned import Binned

_FEDERATION = (
    "Trees must be independent given the data, as with counted votes. Here the vote is share, on 500 digits "
    "dealt unevenly to five sites. Half of the trees stand for the infinite forest, and the other half is cut into "
    "small forests. "
)
_TREES = Axis("Trees", log=True)
_DELTA = 0.05


def _large_forest(lab: Lab, n_trees: int) -> tuple[Forest, Data]:
    """With twice this many trees, and its test rows."""
    train, test = lab.split(bundled("digits"))
    train = lab.dealt(train.take(np.arange(500)), "dirichlet:0.5", 5)
    return lab.fit(train, "default", n_estimators=2 * n_trees, vote="share").forest, test.take(np.arange(150))


def _votes(lab: Lab, n_trees: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On test rows: each vote of this many trees, the mean votes of as many others, and the true classes."""
    forest, test = _large_forest(lab, n_trees)
    votes = votes_of(forest, test.X)
    return votes[:n_trees], votes[n_trees:].mean(axis=0, dtype=float), test.y


def _forests(votes: np.ndarray, n_trees: int) -> np.ndarray:
    """The mean votes of forests of this size that share no tree."""
    return votes[: len(votes) // n_trees * n_trees].reshape(-1, n_trees, *votes.shape[1:]).mean(axis=1)


def _growing_forests(votes: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """For each of these ascending sizes, the mean votes so far of forests that share no tree."""
    blocks = votes.reshape(-1, sizes[-1], *votes.shape[1:])
    return np.array([blocks[:, :size].mean(axis=1) for size in sizes])


@experiment(
    "convergence",
    "More trees settle the forest",
    "As trees are added, each class's mean vote tends to its expectation almost surely. So does the prediction, "
    "where one class leads, and so does the error. This is convergence in the number of trees, not consistency.",
    _FEDERATION + "The error must come three quarters of its way to the limit.",
)
def convergence(lab: Lab) -> Iterator[Finding]:
    n_trees, sizes = lab.size((2000, [1, 3, 10, 30, 100]), (9000, [1, 3, 10, 30, 100, 300]))
    votes, limit, truth = _votes(lab, n_trees)
    forests, one_tree = _growing_forests(votes, sizes), votes.var(axis=0, dtype=float).sum(axis=1).mean()
    distance = np.square(forests - limit).sum(axis=3).mean(axis=2)
    predicted = one_tree * (1 / np.array(sizes) + 1 / n_trees)
    claim = "The squared distance from the limit, over what independent trees give"
    yield near(claim, Mean(distance / predicted[:, None]), 1, 0.05)
    errors, last = (forests.argmax(axis=3) != truth).mean(axis=2), (limit.argmax(axis=1) != truth).mean()
    differing = (forests.argmax(axis=3) != limit.argmax(axis=1)).mean(axis=2)
    yield within("The fall, at each step, in predictions unlike the limit's", Mean(-np.diff(differing, axis=0)), low=0)
    claim = f"The error's distance from the limit's with {sizes[-1]} trees, over that with one"
    yield within(claim, Mean(abs(errors[-1] - last) / abs(errors[0] - last).mean()), high=0.25)

    series = compared("Measured", sizes, Mean(distance), predicted)
    caption = "The votes' squared distance from the limit falls as one over the trees."
    yield Figure("votes", caption, series, _TREES, Axis("Squared distance", log=True))
    series = [
        plotted("Forests", sizes, Mean(errors), "line"),
        Series(f"{n_trees:,} other trees", sizes, [last] * len(sizes), "dashed"),
    ]
    yield Figure("error", "The test error settles.", series, _TREES, Axis("Error", percent=True))


@experiment(
    "stability",
    "How many trees are enough",
    "With J classes, some mean vote is e or more from its expectation with probability at most 2 J exp(-2 M e²). If "
    "the best class leads by Δ, the prediction differs from the infinite forest's with probability at most "
    "(J - 1) exp(-M Δ² / 2), so (2 / Δ²) ln((J - 1) / δ) trees suffice.",
    _FEDERATION + "Votes must lie from 0 to 1. Δ is a lower confidence bound; rows where that is 0 are left out.",
)
def stability(lab: Lab) -> Iterator[Finding]:
    n_trees, sizes = lab.size(2000, 9000), [1, 3, 10, 30, 100, 200]
    votes, limit, _ = _votes(lab, n_trees)
    gaps, n_classes = gap_lower_bound(limit, n_trees, FALSE_ALARM / len(limit)), limit.shape[1]
    limit_error = error_margin(n_trees, 2 * limit.size, FALSE_ALARM)
    votes, limit, gaps = votes[:, gaps > 0], limit[gaps > 0], gaps[gaps > 0]
    leaders = limit.argmax(axis=1)

    strays = (abs(_forests(votes, 30) - limit) >= 0.3 + limit_error).any(axis=2)
    claim = "The chance that a vote of 30 trees is off by 0.3, for each row"
    yield within(claim, Rate(strays.sum(axis=0), len(strays)), high=vote_deviation_bound(30, n_classes, 0.3))
    differing = [(_forests(votes, size).argmax(axis=2) != leaders).sum(axis=0) for size in sizes]
    rates = Rate(differing, n_trees // np.array(sizes)[:, None])
    bounds = np.array([[disagreement_bound(size, n_classes, gap) for gap in gaps] for size in sizes])
    telling = Rate(*(np.broadcast_to(counts, bounds.shape)[bounds < 1] for counts in rates))
    yield within("The chance of another prediction, wherever the bound is under 1", telling, high=bounds[bounds < 1])

    series = [
        Series("Measured", sizes, rates.value.mean(axis=1), "points"),
        Series("Bound", sizes, bounds.mean(axis=1), "dashed"),
    ]
    caption = "Predictions that differ from the large forest's, as a mean over rows. The bound is safe and loose."
    yield Figure("trees", caption, series, _TREES, Axis("Another prediction", (0, 1), percent=True))
    ascending = np.sort(gaps)
    needed = [trees_needed(gap, n_classes, _DELTA) for gap in ascending]
    enough = [
        next((size for size, rate in zip(sizes, row, strict=True) if rate <= _DELTA), np.nan) for row in rates.value.T
    ]
    series = [
        Series("Enough, as measured", gaps, enough, "dots"),
        Series("Formula", ascending, needed, "dashed", colour=GREY),
    ]
    caption = f"For each row, the first of the sizes tried at which at most {_DELTA:.0%} of predictions differ."
    yield Figure("gap", caption, series, Axis("Gap Δ"), Axis("Trees", (0.8, 1e4), log=True))


def _marks(forest: Forest, rows: Binned, trees: range, delta: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's prediction by these trees alone, and whether it is marked settled."""

    def silenced(ids: np.ndarray) -> np.ndarray:
        return np.repeat(np.isin(ids, trees, invert=True)[:, None].astype(np.int32), rows.n_rows, axis=1)

    voters, totals = Voters(rows, ONE_THREAD, silenced), np.zeros((rows.n_rows, len(forest.schema.classes)))
    n_voters = voters.add_votes(forest, trees, totals)
    return forest.decide(forest.predictions_of(totals)), settled_rows(forest, voters, totals, 1 - delta, n_voters)


@experiment(
    "settling",
    "A prediction marked settled stays",
    "From the observed votes alone, a row is ever marked settled with another class than the infinite forest's with "
    "probability at most δ, however often one looks while adding trees.",
    _FEDERATION + "The marks are those of predict --stability, with δ = 0.05. Rows "
    "that the large forest has not settled are left out.",
)
def settling(lab: Lab) -> Iterator[Finding]:
    n_trees, looks = lab.size((1500, [3, 10, 20, 50, 100]), (6000, [3, 10, 20, 30, 50, 100, 150, 200]))
    forest, test = _large_forest(lab, n_trees)
    rows = forest.bin(test.X)
    leaders, known = _marks(forest, rows, range(n_trees, 2 * n_trees), FALSE_ALARM / rows.n_rows)
    firsts = range(0, n_trees, looks[-1])
    runs = [[_marks(forest, rows, range(first, first + size), _DELTA) for first in firsts] for size in looks]
    predicted, marked = np.transpose(runs, (2, 0, 1, 3))[..., known]  # by look, forest and row
    differs, marked = predicted != leaders[known], marked.astype(bool)
    ever_wrong = (differs & marked).any(axis=0)
    yield within("The share of rows with a wrong mark at any look", Mean(ever_wrong.mean(axis=1)), high=_DELTA)
    yield within("The chance of that, for each row", Rate(ever_wrong.sum(axis=0), len(firsts)), high=_DELTA)

    shares = {"Marked settled": marked, "Unlike the large forest": differs, "Both": differs & marked}
    series = [plotted(name, looks, Mean(which.mean(axis=2)), "line") for name, which in shares.items()]
    caption = "Predictions as trees are added. Those that are marked agree with the large forest."
    yield Figure("marks", caption, series, _TREES, Axis("Share of rows", (0, 1), percent=True))
