"""Importances for fitted votes: how much the loss of the rows set aside rises when a feature is replaced."""

from typing import ClassVar

import numpy as np

from relayforest.diagnostics.importances import chance_limit, reliance, score_changes
from relayforest.forest.forest import Forest
from relayforest.forest.linear import reference_terms
from relayforest.outcomes.base import row_lengths
from relayforest.packing import require
from relayforest.protocol.federation import SumBlocked
from relayforest.protocol.messages import Steps
from relayforest.protocol.row_sums import Noise, RowSum, RowTerms
from relayforest.protocol.site import Site
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.scoring import bins_at, set_aside
from relayforest.tables.table import Labels
from relayforest.trees.chance import scramble_all
from relayforest.trees.route import Binned

MOST_FEATURES, MOST_DRAWS, N_QUANTILES = 64, 4, 256
_LEAST_ROWS, _MOST_ROWS, _ROWS_FOR_ONE = 500, 4000, 30  # that are asked; and the table's rows for each of those
_MOST_CHANGES = 1 << 21  # of a row's scores, at a time
_SHARE = 0.3  # of the allowance of a person who is set aside, and so has paid for few of the fit's sums
_CLIP = 2.0  # of a row's vector, in log-likelihood
_LARGEST_RISE, _SQUARE_WEIGHT = 20.0, 0.25
_DOUBT = 0.5  # of the rise that the model expects, against its size


class SumReplacedLosses(RowSum, frozen=True, eq=False):
    """Each feature's rise in the loss; then the squares; and without noise, the further rows of each row's person.

    A row's replacements follow from its own secret draw, and from no other row.
    """

    discloses: ClassVar[str] = (
        "For each leading column, how much worse the model predicts the rows that were set aside when that column is "
        "replaced at random."
    )

    rounds_each_row: ClassVar[bool] = True

    forest: Forest
    share: float  # of the people; these are the first to be set aside
    features: np.ndarray  # int64
    quantiles: np.ndarray  # uint8, evenly spaced among each of those features' bins
    n_draws: int
    dispersion: float  # the loss that is one unit of log-likelihood

    def size(self) -> int:
        return 2 * len(self.features) + 1

    def check(self) -> None:
        features, quantiles, n_bins = self.features, self.quantiles, np.diff(self.forest.schema.first_bins)
        require(features.dtype == np.int64 and features.shape == (features.size,), "the columns have the wrong type")
        require(0 < len(set(features.tolist())) == len(features) <= MOST_FEATURES, "the columns are not valid")
        require(((features >= 0) & (features < len(n_bins))).all(), "a column is out of range")
        require(quantiles.dtype == np.uint8 and quantiles.shape == (len(features), N_QUANTILES), "the bins do not fit")
        require((quantiles.max(axis=1) < n_bins[features]).all(), "a bin is out of range")
        require(0 < self.n_draws <= MOST_DRAWS and 1e-12 < self.dispersion < 1e12, "a number is out of range")
        require(self.forest.has_fitted_votes and 0 < self.share <= 1, "the model sets no such rows aside")

    def terms(self, site: Site) -> RowTerms:
        forest, schema, oblique = self.forest, self.forest.schema, self.forest.settings.oblique > 0
        binned = bins_at(site, schema, oblique)
        rows = np.flatnonzero(set_aside(site, self.share))
        forest.outcome.target(site.rows.labels.take(rows[:0]), schema.classes)  # a misfit fails with no rows as well
        keys = (site.draws("replacements")[rows] * 2.0**53).astype(np.int64)
        rises = np.empty((len(rows), len(self.features)))

        def fill(part: slice) -> None:
            some = rows[part]
            rises[part] = self._rises(binned.take(some), site.rows.labels.take(some.repeat(rises.shape[1])), keys[part])

        n_changes = len(self.features) * forest.outcome.n_outputs
        if len(rows):
            site.workers.map(fill, site.workers.shares(len(rows), n_changes, 20 * n_changes, _MOST_CHANGES))
        values = np.hstack([rises, _SQUARE_WEIGHT * rises**2, np.zeros((len(rows), 1))])
        if self.noise is None:  # a person's rows may all err alike, so each square counts as often as they are many
            people = site.allowance.people
            repeats = np.bincount(people)[people[rows]]
            values[:, len(self.features) :] *= (repeats * site.row_factors[rows])[:, None]
            values[:, -1] = repeats - 1
        else:
            values *= (_CLIP / np.maximum(row_lengths(values), _CLIP))[:, None]
        lengths = np.zeros(binned.n_rows)
        lengths[rows] = row_lengths(values)
        return RowTerms(lengths, lambda factors: self.column_sums(site, values * factors[rows, None], rows))

    def _rises(self, rows: Binned, labels: Labels, keys: np.ndarray) -> np.ndarray:
        """`labels` has each row's outcome once for each feature."""
        forest, outcome = self.forest, self.forest.outcome
        target, scores = outcome.target(labels, forest.schema.classes), forest.scores(rows)[:, None]

        def losses(changes: np.ndarray) -> np.ndarray:
            return outcome.losses((scores + changes).reshape(-1, outcome.n_outputs), target)

        total = -self.n_draws * losses(np.zeros((len(self.features), 1)))
        places = scramble_all(keys + self.features[:, None])
        for draw in range(self.n_draws):  # evenly spaced, so that few are enough
            bins = np.take_along_axis(self.quantiles, (places + draw * N_QUANTILES // self.n_draws) % N_QUANTILES, 1)
            total += losses(score_changes(forest, rows, self.features, bins))
        rises = np.nan_to_num(total / self.n_draws / self.dispersion).clip(-_LARGEST_RISE, _LARGEST_RISE)
        return (rises * target.known).reshape(rows.n_rows, -1)


def measure_importances(fit: Fit, forest: Forest) -> Steps[tuple[float, ...]]:
    """Each feature's rise in a row's loss, in log-likelihood; 0 for one that does not stand out from chance."""
    survey, n_features = fit.survey, len(forest.schema.features)
    wanted = np.clip(survey.n_rows / _ROWS_FOR_ONE, _LEAST_ROWS, _MOST_ROWS)
    share = float(min(wanted / survey.n_rows, fit.batch.plan.set_aside))
    n_rows = share * survey.n_rows
    expected = reliance(forest) * fit.curvature / fit.dispersion / 2 * n_rows
    features = np.sort(np.argsort(-expected, kind="stable")[:MOST_FEATURES])
    by_feature = survey.by_feature()
    quantiles = np.array([_quantiles(by_feature[feature]) for feature in features])
    asked = share, features, quantiles, int(np.clip(wanted / n_rows, 1, MOST_DRAWS)), float(fit.dispersion)
    noise = Noise(fit.spending.deviation(_SHARE, _CLIP)) if fit.clip else None
    request = SumReplacedLosses(forest, *asked, noise=noise, largest=float(50 * n_rows + 1000), unit=1e-4)
    try:
        total, deviation = yield from fit.total(request)
    except SumBlocked:  # a site is lost, which need not cost the finished model
        return ()
    (rises, squares), repeats = total[:-1].reshape(2, -1), 1 + (noise is None) * max(total[-1], 0) / n_rows
    variances = np.maximum(squares / _SQUARE_WEIGHT - rises**2 / n_rows, squares / _SQUARE_WEIGHT / 2).clip(0)
    variances += deviation**2 + 1e-6
    if not forest.settings.oob_score:  # the linear start saw these rows, and gained about 1 a coefficient on all rows
        n_terms = np.bincount(forest.fitted_votes.linear.design.features, minlength=n_features)
        rises = rises - n_terms[features] * forest.outcome.n_linear * share * repeats
    stands_out = (rises > chance_limit(len(features)) * np.sqrt(variances)) | _is_clearly_linear(forest, repeats)[
        features
    ]
    # Where few rows are set aside, their word is weighed against what the model expects of itself.
    doubts = (_DOUBT * np.maximum(expected[features], rises)) ** 2
    found = np.zeros(n_features)
    found[features] = stands_out * (rises * doubts + expected[features] * variances) / (doubts + variances) / n_rows
    return tuple(found.clip(0).tolist())


def _quantiles(rows: np.ndarray) -> np.ndarray:
    reached = (rows.clip(0) + 1e-9).cumsum()
    return reached.searchsorted((np.arange(N_QUANTILES) + 0.5) / N_QUANTILES * reached[-1]).astype(np.uint8)


def _is_clearly_linear(forest: Forest, repeats: float) -> np.ndarray:
    """For each feature, whether a coefficient of the linear start, which had ten times the rows, is beyond chance.

    Without noise its errors take each row for a person, who really has about `repeats` of them.
    """
    linear, n_features = forest.fitted_votes.linear, len(forest.schema.features)
    padded = np.vstack([linear.coefficients, np.zeros(linear.coefficients.shape[1])])
    estimates = linear.coefficients - padded[reference_terms(linear.design, forest.schema)]
    n_tests = 2 * n_features * np.bincount(linear.design.features)[linear.design.features] * forest.outcome.n_linear
    limits = np.array([chance_limit(count) for count in n_tests.tolist()])
    is_clear = (abs(estimates) > limits[:, None] * linear.errors * repeats**0.5) & (linear.errors > 0)
    return np.bincount(linear.design.features, is_clear.any(axis=1), n_features) > 0
