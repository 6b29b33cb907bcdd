"""How a cohort's allowance is divided. The job and `study plan` both go by it."""

from relayforest.cohort.layout import Layout
from relayforest.protocol.cohort.requests import magnitudes_norm
from relayforest.protocol.spending import SHARES

# Of one training's budget. The default total then pays for a cohort and a validated model, and for both once more.
COHORT_SHARE = 0.22


def first_round_share(n_columns: int, n_numeric: int, names_levels: bool) -> float:
    """The share that gives the first round about as much noise in a count as the second, with its usual two tables."""
    first, second = magnitudes_norm(n_numeric) ** 2, 2 * (n_columns + n_numeric)
    return (1 - SHARES["levels of a cohort"] * names_levels) * first / (first + second)


def by_site_share(layout: Layout) -> float:
    """Of what is left for the second round. A person's cell costs the same, whichever table it is in."""
    own = layout.for_one_site().squared_norm()
    return own / (own + layout.squared_norm())
