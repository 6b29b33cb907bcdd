"""Harrell's C-index of rows that are all at hand."""

import numpy as np


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Of the pairs in which one row has its event while the other is still followed, the share in which it has the
    higher risk. Equal risks count half, and a pair has the product of its rows' weights. NaN if there is no pair."""
    stages = np.unique(2 * np.unique(times, return_inverse=True)[1] + ~events, return_inverse=True)[1]
    ranks = np.unique(risks, return_inverse=True)[1]
    n_ranks, right, pairs = ranks.max(initial=0) + 1, 0.0, 0.0
    weights = np.ones(len(times)) if weights is None else weights
    # Two stages first differ at one bit, at which the later one has the 1.
    for bit in range(int(stages.max(initial=0)).bit_length()):
        groups, is_later = (stages >> bit + 1) * n_ranks, (stages >> bit & 1) == 1
        keys, early = groups + ranks, events & ~is_later
        order = np.flatnonzero(is_later)[np.argsort(keys[is_later])]
        bounds = np.array([groups, keys, keys + 1, groups + n_ranks])[:, early]
        first, under, up_to, last = np.append(0, weights[order].cumsum())[keys[order].searchsorted(bounds)]
        right += ((under + up_to) / 2 - first) @ weights[early]
        pairs += (last - first) @ weights[early]
    return float(right / pairs) if pairs else np.nan
