"""Which exact numbers are not published, so that no small count can be read, or be had by subtraction.

A count is *small* if it is above 0 and under the floor, the minimum cell size. Whatever a reader can work out of the
hidden numbers is a sum that is not small either.
"""

from collections.abc import Callable

import numpy as np
import scipy

_FEW_VALUES = 3  # A size, a mean and a deviation together give the counts of up to this many values.


def is_small(counts: np.ndarray, floor: int) -> np.ndarray:
    return (counts > 0.5) & (counts < floor - 0.5)


def _merged(parts: np.ndarray, is_safe: Callable[[np.ndarray], bool], hidden: np.ndarray) -> np.ndarray:
    """Parts of a known whole: those that are hidden already, and the smallest others until their sum is safe."""
    hidden, sizes = hidden.copy(), parts.reshape(len(parts), -1).sum(axis=1)
    while not is_safe(hidden) and len(left := np.flatnonzero(~hidden & (sizes > 0.5))):
        trials = [(not is_safe(hidden | (np.arange(len(parts)) == at)), sizes[at], at) for at in left]
        hidden[min(trials)[2]] = True
    return hidden


def hidden_counts(counts: np.ndarray, floor: int, unshown: np.ndarray | bool = False) -> np.ndarray:
    """Of counts whose total is published. Some may be `unshown` anyway."""

    def is_safe(hidden: np.ndarray) -> bool:
        # A reader knows that each hidden count is at least 1, so three of them must not add up to 3.
        n_filled = np.count_nonzero(counts[hidden] > 0.5)
        return (
            not n_filled or counts[hidden].sum() > n_filled + floor - 1.5 or not is_small(counts[hidden], floor).any()
        )

    return _merged(counts, is_safe, is_small(counts, floor) | unshown)


def hidden_cells(table: np.ndarray, floor: int) -> np.ndarray:
    """Of a table whose margins are published, and not small.

    The hidden cells are a rectangle of at least two rows and two columns, whose own margins are not small. Each cell
    can then take at least `floor` + 1 values without a change to anything that is published (Fréchet's bounds).
    """
    rows, columns = (np.asarray(is_small(table, floor).any(axis=axis)) for axis in (1, 0))
    has_grown = bool(rows.any())
    while has_grown:
        has_grown = False
        for lines, own, across in (table, rows, columns), (table.T, columns, rows):
            part = lines[:, across]
            short = is_small(part[own].sum(axis=0), floor)
            offers = part[:, short if short.any() else np.s_[:]] * ~own[:, None]
            if (short.any() or own.sum() < 2) and len(useful := np.flatnonzero(offers.sum(axis=1) > 0.5)):
                left_short = is_small(part[own].sum(axis=0) + part[useful], floor).sum(axis=1)
                own[useful[np.lexsort((lines[useful].sum(axis=1), left_short))[0]]] = has_grown = True
    return np.outer(rows, columns)


def is_safe_to_average(bins: np.ndarray, floor: int, has_few_values: bool) -> bool:
    """A mean gives away the few people who differ from a value that all others share, as in a column of 0 and 1."""
    telling = [bins.sum(), bins.sum() - bins.max(), *(bins if has_few_values else ())]
    return not is_small(np.array(telling), floor).any()


def hidden_means(bins: np.ndarray, floor: int, unshown: np.ndarray) -> np.ndarray:
    """Of groups that together are everyone, with a row of `bins` each. A mean is a sum, and so can be subtracted."""
    has_few_values = int(np.count_nonzero(bins.sum(axis=0) > 0.5)) <= _FEW_VALUES
    unsafe = np.array([not is_safe_to_average(own, floor, has_few_values) for own in bins])
    return _merged(
        bins, lambda hidden: is_safe_to_average(bins[hidden].sum(axis=0), floor, has_few_values), unsafe | unshown
    )


def safe_times(leaving: np.ndarray, candidates: np.ndarray, floor: int) -> np.ndarray:
    """The `candidates` at which curves may be published, as no small count leaves between two, or after the last.

    `leaving` has the shape (groups, intervals, reasons), and a time is the position of the interval that it ends.
    """
    reached, chosen = leaving.cumsum(axis=1), list[int]()
    for time in candidates.tolist():
        since = reached[:, time] - (reached[:, chosen[-1]] if chosen else 0)
        if not is_small(np.stack([since, reached[:, -1] - reached[:, time]]), floor).any():
            chosen.append(time)
    return np.array(chosen, np.int64)


def nearly_coincide(table: np.ndarray, floor: int) -> bool:
    """Whether some groups of the rows hold the same people as some of the columns, but for fewer than `floor`.

    Their numbers could then be subtracted, to leave those few people's or a hidden cell. In the graph that has an
    edge for each cell, such groups are one side of a small cut.
    """
    table = np.rint(table[table.sum(axis=1) > 0.5][:, table.sum(axis=0) > 0.5]).clip(max=floor).astype(np.int32)
    if table.min() == floor:
        return False
    edges = np.pad(table, ((0, table.shape[1]), (len(table), 0)))  # from each row to each column
    graph = scipy.sparse.csr_array(edges + edges.T)
    return any(
        scipy.sparse.csgraph.maximum_flow(graph, 0, other).flow_value < floor for other in range(1, sum(table.shape))
    )
