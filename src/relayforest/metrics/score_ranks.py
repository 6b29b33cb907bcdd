"""Grouping an existing score under the floor.

The mean of a group would lie between two of a score's points, and so break their ties in favour of one side. So groups
are averaged by their ranks, and then take one of the two cells on either side, at random, to be right on average.
"""

from typing import NamedTuple, Self

import numpy as np


class ScoreRanks(NamedTuple):
    of_rows: np.ndarray
    of_cells: np.ndarray  # the middle rank of each cell's rows
    cells: np.ndarray  # that the site uses, in rising order. Each stands for `floor` people, whatever their outcome

    @classmethod
    def of(cls, cells: np.ndarray, floor: int, people: np.ndarray) -> Self:
        used, places, sizes = np.unique(_merged(cells, floor, people), return_inverse=True, return_counts=True)
        ranks = np.cumsum(sizes) - sizes / 2
        return cls(ranks[places], ranks, used)

    def cells_at(self, ranks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        places = np.interp(ranks, self.of_cells, range(len(self.cells))) + random.random(len(ranks))
        return self.cells.take(places.astype(np.int64), mode="clip")


def _merged(cells: np.ndarray, floor: int, people: np.ndarray) -> np.ndarray:
    """Neighbouring cells of too few people merge into their mean, or into one that has enough by itself."""
    people_in = {cell: set(people[cells == cell].tolist()) for cell in np.unique(cells).tolist()}

    def is_enough(own: list[int]) -> bool:
        return len(set().union(*(people_in[cell] for cell in own))) >= floor

    runs: list[list[int]] = [[]]
    for cell in people_in:
        runs[-1].append(cell)
        if is_enough(runs[-1]):
            runs.append([])
    runs[-2:] = [[cell for own in runs[-2:] for cell in own]]  # the last has too few
    merged = cells.copy()
    for own in runs:
        rows = np.isin(cells, own)
        merged[rows] = next((cell for cell in own if is_enough([cell])), round(cells[rows].mean()))
    return merged
