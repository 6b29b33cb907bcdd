from typing import NamedTuple

from scipy.special import kl_div

from count_outcome.results import CountMetrics
from relayforest.metrics.integers import LIMBS, as_integers, as_reals
from relayforest.metrics.intervals import wald
from relayforest.outcomes.evaluator import Evaluator


class Sums(NamedTuple):
    n_rows: float
    count: float
    deviance: float


def deviances(scored):
    return 2 * kl_div(scored.truth, scored.predictions[:, 0].clip(1e-6))


class CountEvaluator(Evaluator, frozen=True):
    @classmethod
    def of_model(cls, outcome, classes, horizons, linear):
        return cls()

    @classmethod
    def of_rows(cls, labels):
        return cls()

    def sums(self, scored, floor):
        return Sums(len(scored.truth), scored.truth.sum(), deviances(scored).sum()), scored

    def influences(self, scored):
        return {"deviance": deviances(scored) - deviances(scored).mean()}

    def influenced(self):
        return ("deviance",)

    def compared(self):
        return ()

    def size(self):
        return LIMBS * len(Sums._fields)

    def encode(self, sums):
        return as_integers(list(sums))

    def decode(self, total):
        return Sums(*as_reals(total).tolist())

    def metrics(self, totals, floor=1, overall=True):
        (n_rows, count, deviance), spread = totals
        return CountMetrics(spread.rows, float(count / n_rows), wald(deviance / n_rows, spread.error("deviance")))
