"""What a report says, gathered from a model and from any test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from relayforest.data.class_names import class_positions
from relayforest.data.rows import Rows
from relayforest.diagnostics.out_of_bag import stops_of
from relayforest.diagnostics.sections import (
    OUT_OF_BAG,
    SETTLING,
    ErrorPoint,
    OutOfBag,
    Settling,
    has_rounded_counts,
    out_of_bag_of,
)
from relayforest.diagnostics.stability import settled_rows
from relayforest.diagnostics.voters import Voters
from relayforest.evaluation.results import Evaluation, stored_evaluations
from relayforest.forest.forest import LOST_SITES, Forest
from relayforest.metrics.grids import cell
from relayforest.privacy.accounting import Budget
from relayforest.protocol.jobs.disclosure import Disclosure, disclosures
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.training.growth import site_orders
from relayforest.protocol.training.plan import Plan
from relayforest.study.folds import ValidationScheme
from relayforest.theory import position_band
from relayforest.threads import Workers
from relayforest.trees.binned import Binned
from relayforest.trees.nodes import offsets

_SAMPLE_ROWS = 10_000


class Evidence(NamedTuple):
    evaluation: Evaluation
    source: str  # what its rows are, in the plural
    is_test: bool = False  # the rows are independent of this very model


class TestResult(NamedTuple):
    """A model on test rows that are at hand."""

    evaluation: Evaluation
    left_out: int  # rows that had no outcome
    settled: float | None = None  # these two need independent trees
    errors: Sequence[ErrorPoint] = ()
    sample_rows: int = 0  # behind those two


class Settled(NamedTuple):
    settled: float
    confidence: float
    source: str
    wanted: float
    approximate: bool = False

    @property
    def text(self) -> str:
        return cell(self.settled, ".1%", self.approximate).text

    @property
    def reached(self) -> bool:
        return self.settled >= self.wanted


class Order(NamedTuple):
    shares: np.ndarray  # of the trees, for each site and position in the first pass
    band: float

    @property
    def is_fair(self) -> bool:
        return bool(np.abs(self.shares - 1 / len(self.shares)).max() <= self.band)


def result_on_test_rows(
    forest: Forest, parts: Mapping[str, Rows], evaluation: Evaluation, workers: Workers
) -> TestResult:
    left_out = sum(rows.left_out for rows in parts.values())
    if not has_independent_trees(forest):
        return TestResult(evaluation, left_out)
    rows, truth = _sample(forest, parts, workers)
    # The curve counts single rows, so it is drawn only where the evaluation does too.
    errors = _error_curve(forest, Voters(rows, workers), truth) if evaluation.floor == 1 else []
    settled = settled_rows(forest, Voters(rows, workers), forest.scores(rows, workers))
    return TestResult(evaluation, left_out, float(settled.mean()), errors, rows.n_rows)


def has_independent_trees(forest: Forest) -> bool:
    """Fitted votes depend on each other, and so do those of a private model of format 1."""
    return not (forest.has_fitted_votes or forest.settings.epsilon)


def _sample(forest: Forest, parts: Mapping[str, Rows], workers: Workers) -> tuple[Binned, np.ndarray]:
    """A sample of the rows for the per-tree diagnostics, and their true classes."""
    classes, starts = forest.schema.classes, offsets(np.array([rows.features.n_rows for rows in parts.values()]))
    n_rows = min(int(starts[-1]), _SAMPLE_ROWS)
    drawn = np.sort(np.random.default_rng(0).choice(starts[-1], n_rows, replace=False))
    own = np.split(drawn, np.searchsorted(drawn, starts[1:-1]))
    samples = [rows.take(some - start) for rows, some, start in zip(parts.values(), own, starts, strict=False)]
    truth = np.concatenate([class_positions(rows.labels.classes(), classes) for rows in samples])
    return forest.bin_together((rows.features for rows in samples), workers), truth


def _error_curve(forest: Forest, voters: Voters, truth: np.ndarray) -> list[ErrorPoint]:
    totals, points = np.zeros((len(truth), len(forest.schema.classes))), []
    for first, stop in pairwise([0, *stops_of(len(forest.trees))]):
        voters.add_votes(forest, range(first, stop), totals)
        points.append(ErrorPoint(stop, float(np.mean(forest.decide(forest.predictions_of(totals)) != truth))))
    return points


def evidence_of(forest: Forest, tested: TestResult | None) -> list[Evidence]:
    """Every evaluation that there is, the most direct first."""
    evidence = [Evidence(tested.evaluation, "test rows", is_test=True)] if tested else []
    for stored in stored_evaluations(forest).values():
        source = f"rows held out in validation ({stored.design})" if stored.design else "test rows at the sites"
        evidence.append(Evidence(stored, source, is_test=not stored.design))
    if out_of_bag := out_of_bag_of(forest):
        source = "rows set aside in training" if forest.has_fitted_votes else "out-of-bag rows"
        source += " (before calibration)" * (forest.calibration is not None)
        evidence.append(Evidence(out_of_bag.evaluation, source))
    return evidence


def enough_trees(forest: Forest, tested: TestResult | None) -> Settled | None:
    settings, is_rounded = forest.settings, has_rounded_counts(forest)
    if not has_independent_trees(forest):
        return None
    if tested and tested.settled is not None:
        return Settled(
            tested.settled, settings.settled_confidence, f"{tested.sample_rows:,} test rows", settings.settled_share
        )
    source = "out-of-bag rows" + ", in counts that are rounded to the minimum cell size" * is_rounded
    if (settling := forest.section(SETTLING, Settling)) and settling.points:
        return Settled(settling.points[-1].share, settling.confidence, source, settling.share, is_rounded)
    if (found := forest.section(OUT_OF_BAG, OutOfBag)) and found.settled is not None and found.confidence:
        return Settled(found.settled, found.confidence, source, settings.settled_share, is_rounded)
    return None


def order_of(forest: Forest) -> Order | None:
    """Drawn again from the seed. None where no tree went from site to site, or not every tree saw every site."""
    n_sites, n_trees = forest.n_sites, len(forest.trees)
    if (
        n_sites == 1
        or not forest.n_trees
        or forest.has_noise
        or forest.settings.exchanges
        or LOST_SITES in forest.sections
    ):
        return None
    plan = Plan(forest.settings, tuple(map(str, range(n_sites))), forest.settings.random_state or 0, 1, 1, False, "")
    cells = site_orders(plan, np.arange(n_trees)) * n_sites + np.arange(n_sites)
    counts = np.bincount(cells.ravel(), minlength=n_sites**2).reshape(n_sites, n_sites)
    return Order(counts / n_trees, position_band(n_trees, n_sites**2))


def disclosed(forest: Forest) -> list[Disclosure]:
    """What a job like the model's asks of real sites. Empty for one site at home, and for a model without a record."""
    if (record := forest.record) is None or (record.simulated and forest.n_sites == 1):
        return []
    stored = stored_evaluations(forest).values()
    design = next((ValidationScheme.parse(one.design) for one in stored if one.design), None)
    given = {
        "--test": any(one.design is None for one in stored),
        "--allow-validation": design is not None,
        "--allow-oob": OUT_OF_BAG in forest.sections,
        "--scores-by-site": any(one.evaluation.by_site for one in evidence_of(forest, None)),
    }
    budget = Budget(record.epsilon, record.delta) if record.epsilon and record.delta else None
    masked = record.masked or record.simulated
    terms = JobTerms((), budget, record.names_paid, design, record.floor, masked, outcome=forest.kind.name)
    terms = replace(terms, formula=forest.settings.formula, has_trees=bool(forest.n_trees))
    return disclosures(terms, [option for option, is_given in given.items() if is_given])
