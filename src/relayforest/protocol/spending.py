"""The coordinator's plan for a person's allowance. Sites do not rely on it: each keeps its own account."""

from relayforest.protocol.federation import Federation
from relayforest.protocol.row_sums import Noise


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
        if self.exact:
            return None
        self.shares[step] = self.shares.get(step, 0.0) + share
        return Noise(self.deviation(share * stretch, length), min(1 - self.left + 1e-9, 1.0))
