"""The coordinator's plan for a person's allowance. Sites do not rely on it: each keeps its own account."""

from relayforest.protocol.federation import Federation
from relayforest.protocol.row_sums import Noise

# What each step may spend of the allowance. The votes get what is left. docs/method.md has the same table.
SHARES = {
    "classes": 0.02,  # with epsilon, to name them; and four times the last, while many rows are of no named class
    "levels": 0.06,  # to name those that no study declares
    "bins": 0.07,  # a little less in a large table of classes
    "bins at most": 0.25,  # where there are few rows for each column
    "piles": 0.025,  # to count the times of events in fine cells; and once more if some stand out
    "screening": 0.1,  # only if there are too many terms
    "baseline": 0.015,  # of a time to an event, before the regression and again after it
    "regression": 0.18,  # at least
    "regression at most": 0.8,  # of what is then left, where there are few events for each term
    "variances": 0.002,  # each time that they go with another sum
    "curves": 0.25,  # of what is then left; less if few features look curved
    "relay": 0.02,
    "totals": 0.015,  # at least
    "totals at most": 0.2,  # where the events are few, or a number has a long tail
    "summary": 0.05,  # at the end: a number's intervals, or the baseline hazard once more
}


class Spending:
    """In an exact job there is nothing to spend, and every sum is asked for without noise."""

    def __init__(self, federation: Federation) -> None:
        self.federation, self.exact = federation, not federation.rho
        self.shares: dict[str, float] = {}  # of the allowance, by the step that they went to

    @property
    def left(self) -> float:
        return 1 - sum(self.shares.values())

    def deviation(self, share: float, length: float = 1.0) -> float:
        """Of the noise for which a row that adds a vector of this length pays this share."""
        return 0.0 if self.exact else length / (2 * self.federation.rho * share) ** 0.5

    def noise(self, step: str, share: float, length: float, stretch: float = 1.0) -> Noise | None:
        """Spend a share on a sum to which a row adds at most this length.

        Most rows add far less. With a `stretch`, the noise is that of so many times the share, and the few rows that
        cannot pay for it are scaled down.
        """
        if not self.exact:
            self.shares[step] = self.shares.get(step, 0.0) + share
        return self.unspent(share * stretch, length)

    def unspent(self, share: float, length: float) -> Noise | None:
        """The same noise, for people who can pay from what they have not used of earlier shares."""
        return None if self.exact else Noise(self.deviation(share, length), min(1 - self.left + 1e-9, 1.0))
