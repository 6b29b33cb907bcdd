"""The coordinator's plan for the privacy budget. Sites do not rely on it: each keeps its own account."""

from relayforest.protocol.federation import Federation
from relayforest.protocol.row_sums import Noise

# Each step's share of a person's allowance (rho). The leaves get what is left. docs/method.md has the same table.
SHARES = {
    "classes": 0.02,  # with epsilon, to name them. It quadruples while many rows are of no named class.
    "levels": 0.06,  # to name those that no study declares
    "levels of a cohort": 0.25,  # of its far smaller allowance, so that it names about as many
    "bins": 0.07,  # a little less in a large table of classes
    "bins at most": 0.25,  # where there are few rows for each column
    "piles": 0.025,  # to count the times of events in fine cells, and as much again if a cell stands out
    "screening": 0.1,  # only if there are too many terms
    "baseline": 0.015,  # of a time to an event, before the regression and again after it
    "regression": 0.18,  # at least
    "regression at most": 0.8,  # of what is then left, where there are few events for each term
    "formula": 0.65,  # of what is then left, where trees follow. A regression alone gets it all.
    "formula's start": 0.25,  # of that, for the early rounds
    "formula's strata": 0.15,  # of each round's, for the sums that a site keeps
    "variances": 0.002,  # each time that the residuals' variance is measured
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

    def sigma(self, share: float, sensitivity: float = 1.0) -> float:
        """The sigma at which the Gaussian mechanism with this L2 sensitivity costs this share of rho."""
        return 0.0 if self.exact else sensitivity / (2 * self.federation.rho * share) ** 0.5

    def noise(self, step: str, share: float, sensitivity: float, overbooking: float = 1.0) -> Noise | None:
        """Spend a share on a sum with this L2 sensitivity.

        Most rows have a far smaller norm, and pay less. So the noise may be sized for `overbooking` times the share,
        and the sites scale down the few rows that cannot pay for it.
        """
        if not self.exact:
            self.shares[step] = self.shares.get(step, 0.0) + share
        return self.noise_from_unspent(share * overbooking, sensitivity)

    def noise_from_unspent(self, share: float, sensitivity: float) -> Noise | None:
        """Noise that books no new share, for people who have not used the shares that are booked already."""
        return None if self.exact else Noise(self.sigma(share, sensitivity), min(1 - self.left + 1e-9, 1.0))
