import numpy as np

from relayforest.outcomes.model import Outcome, Residuals, Target, bounded
from relayforest.packing import require


class Count(Outcome, frozen=True, eq=False, tag="count"):
    mean: float

    @classmethod
    def first(cls, counts):
        [histogram] = counts.histograms
        return cls(float(np.average(histogram.values, weights=histogram.rows)))

    @property
    def n_outputs(self):
        return 1

    def check(self, n_classes):
        require(n_classes == 0 and 0 < self.mean < 1e9, "the outcome is not valid")

    def target(self, labels, classes):
        return Target(~labels.missing(), (np.nan_to_num(labels.amounts()).astype(np.float32),))

    def residuals(self, scores, target):
        expected = self.predict(scores).astype(np.float32)
        return Residuals(target.parts[0][:, None] - expected, expected[:, 0])

    def losses(self, scores, target):
        return self.predict(scores)[:, 0] - target.parts[0] * scores[:, 0]

    def predict(self, scores):
        return self.mean * np.exp(bounded(scores))

    def first_variance(self, shares):
        return self.mean

    def clip(self, variance):
        return 2 * variance**0.5

    @property
    def largest_curvature(self):
        return 5 * self.mean

    @property
    def largest_residual(self):
        return 5 * self.mean**0.5
