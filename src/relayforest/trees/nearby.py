"""Growing a node on a compact copy of its rows. In a tall table, each read of a scattered row would miss the cache."""

from relayforest.trees.jit import Pointer, at, helper, inline
from relayforest.trees.workspace import Scratch, Training


@inline
def copy_rows(data: Training, work: Scratch, members: Pointer, n_rows: int) -> None:
    """Make these rows the scratch's table, with their labels and copies. `members` then numbers them in that table."""
    n, words = work.n_nearby, work.nearby_words
    for feature in range(data.n_features):
        _take(at(data.rows.bins, feature * data.rows.n_rows), members, n_rows, at(work.nearby_bins, feature * n))
    for i in range(n_rows):
        row = members[i]
        words[i], words[n + i], words[2 * n + i], members[i] = data.labels[row], work.copies[row], row, i


@inline
def restore_rows(work: Scratch, members: Pointer, n_rows: int) -> None:
    """Undo `copy_rows`: make `members` index the whole table again."""
    for i in range(n_rows):
        members[i] = work.nearby_words[2 * work.n_nearby + members[i]]


@helper
def _take(column: Pointer, members: Pointer, n_rows: int, out: Pointer) -> None:
    for i in range(n_rows):
        out[i] = column[members[i]]
