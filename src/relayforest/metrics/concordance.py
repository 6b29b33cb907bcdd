"""Harrell's C-index of rows that are all at hand."""

import numpy as np


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> float:
    """Of the pairs in which one row has its event while the other is still followed, the share in which it has the
    higher risk. Equal risks count half. NaN if there is no such pair."""
    stages = np.unique(2 * np.unique(times, return_inverse=True)[1] + ~events, return_inverse=True)[1]
    ranks = np.unique(risks, return_inverse=True)[1]
    n_ranks, right, pairs = ranks.max(initial=0) + 1, 0.0, 0
    # Two stages first differ at one bit, at which the later one has the 1.
    for bit in range(int(stages.max(initial=0)).bit_length()):
        groups, is_later = (stages >> bit + 1) * n_ranks, (stages >> bit & 1) == 1
        later, early = np.sort((groups + ranks)[is_later]), events & ~is_later
        first, own = later.searchsorted(groups[early]), (groups + ranks)[early]
        right += ((later.searchsorted(own) + later.searchsorted(own, "right")) / 2 - first).sum()
        pairs += (later.searchsorted(groups[early] + n_ranks) - first).sum()
    return float(right / pairs) if pairs else np.nan
