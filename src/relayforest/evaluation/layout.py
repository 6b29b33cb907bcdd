"""A site's totals as one vector of integers, which can be masked, and summed over sites and folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relayforest.errors import ProtocolError
from relayforest.metrics.groups import split_rows
from relayforest.metrics.integers import LIMBS, as_integers, as_reals, require_counts
from relayforest.metrics.intervals import SQUARES, Spread
from relayforest.metrics.marks import PAIRED, PEOPLE, ROWS
from relayforest.metrics.scored import Scored
from relayforest.outcomes.evaluator import Evaluator, Totals


@dataclass(frozen=True)
class ScoreLayout:
    """One block for each subgroup, and a last one for the rows that are reported under none.

    A block is the rows, the people, the sites that doubt each kind of count, the squares of a `Spread`, and
    the evaluator's own sums. With an existing score, those sums are of the rows that are not compared with it, and a
    tail has those of the rows that are. The two add up, so the one cannot be subtracted from all to leave a few rows.
    """

    evaluator: Evaluator
    n_subgroups: int = 0

    @property
    def size(self) -> int:
        return (self.n_subgroups + 1) * (self._tail + self._tail_size)

    def encode(self, scored: Scored, floor: int, subgroups: np.ndarray | None = None) -> np.ndarray:
        """One site's vector; all zeros if it has too few people. `subgroups` is -1 for a row in none.

        Each count is 0 or meets the floor, as does the difference between a count and any that encloses it.
        """
        blocks = np.zeros(self.size, np.int64).reshape(self.n_subgroups + 1, -1)
        n_rows, least = len(scored.truth), self.evaluator.least_people(floor)
        if scored.n_people() >= least:
            keys = np.full(n_rows, -1) if subgroups is None else subgroups
            for rows in split_rows(np.arange(n_rows), keys, scored.predictions, least, scored.people):
                blocks[keys[rows[0]] if np.ptp(keys[rows]) == 0 else -1] += self._encoded(scored.take(rows), floor)
        return blocks.ravel()

    def decode(self, total: np.ndarray, subgroup: int | None = None) -> Totals:
        """The totals in a sum of vectors: of all rows, or of one subgroup."""
        if total.shape != (self.size,):
            raise ProtocolError("The totals of scores are not in the layout that was asked for.")
        block = self._block(total, subgroup)
        n_rows, n_people = block[:2].tolist()
        own = block[self._head : self._tail]
        sums = self.evaluator.decode(own + block[self._tail :][: len(own)] if self.evaluator.against else own)
        squares = _squares_in(block[2 + len(self.evaluator.doubted) : self._head], self.evaluator.influenced())
        require_counts(block[: self._head], agree=n_people <= n_rows == sums.n_rows)
        return Totals(sums, Spread(n_rows, n_people, squares))

    def decode_paired(self, total: np.ndarray, subgroup: int | None = None) -> Totals | None:
        """The same of the rows that are compared with an existing score, if there are any. Its people are not told."""
        evaluator, tail = self.evaluator, self._block(total, subgroup)[self._tail :]
        if not tail.any():
            return None
        own, of_score, squares = np.split(tail, np.cumsum([evaluator.size(), evaluator.score_size()]))
        sums = evaluator.decode_score(of_score, evaluator.decode(own))
        require_counts(squares, agree=0 < sums.n_rows <= self._block(total, subgroup)[0])
        return Totals(sums, Spread(sums.n_rows, sums.n_rows, _squares_in(squares, evaluator.compared_with_score())))

    def whole_counts(self, total: np.ndarray, subgroup: int | None = None) -> set[str]:
        """Those that the floor has not moved. Any row that it takes from a subgroup goes to the last block."""
        if subgroup is not None and self._block(total, -1)[0]:
            return set()
        doubts = zip(self.evaluator.doubted, (block := self._block(total, subgroup))[2:], strict=False)
        is_split = subgroup is None and self.n_subgroups  # a person is counted in each of their subgroups
        whole = {ROWS, *[PEOPLE] * (not is_split), *(name for name, n_sites in doubts if not n_sites)}
        return whole if block[self._head : self._tail].any() else whole | {PAIRED}

    def _encoded(self, scored: Scored, floor: int) -> np.ndarray:
        """A block, of at least the evaluator's `least_people`."""
        evaluator, is_paired = self.evaluator, self._paired(scored, floor)
        own, tail, parts, shown = np.zeros(evaluator.size(), np.int64), np.zeros(self._tail_size, np.int64), [], []
        if not is_paired.all():
            parts.append(part := scored.take(np.flatnonzero(~is_paired))._replace(against=None))
            sums, rows = evaluator.sums(part, floor)
            own, shown = evaluator.encode(sums), [rows]
        if is_paired.any():
            parts.append(part := scored.take(np.flatnonzero(is_paired)))
            sums, rows = evaluator.sums(part, floor)
            less_score = evaluator.spread(part, rows, floor, against_score=True)
            squares = _as_integers(less_score, evaluator.compared_with_score())
            tail, shown = np.r_[evaluator.encode(sums), evaluator.encode_score(sums), squares], [*shown, rows]
        people = None if scored.people is None else np.concatenate([rows.person() for rows in shown])
        spread = evaluator.spread(scored, Scored.join(shown)._replace(people=people), floor)
        doubts = [evaluator.doubts(part, floor) if floor > 1 else [False] * len(evaluator.doubted) for part in parts]
        counts = np.array([*spread[:2], *np.any(doubts, axis=0)], np.int64)
        return np.concatenate([counts, _as_integers(spread, evaluator.influenced()), own, tail])

    def _paired(self, scored: Scored, floor: int) -> np.ndarray:
        """The rows to compare with the score. Where too few people lack one, the nearest others are left out too."""
        has_score, least = scored.has_score(), self.evaluator.least_people(floor)
        is_paired = np.zeros(len(has_score), bool)
        if has_score.any():
            for rows in split_rows(np.arange(len(has_score)), has_score * 1, scored.predictions, least, scored.people):
                is_paired[rows] = has_score[rows].all()
        return is_paired

    def _block(self, total: np.ndarray, subgroup: int | None) -> np.ndarray:
        blocks = total.reshape(self.n_subgroups + 1, -1)
        return blocks.sum(axis=0) if subgroup is None else blocks[subgroup]

    @property
    def _head(self) -> int:
        return 2 + len(self.evaluator.doubted) + len(self.evaluator.influenced()) * SQUARES * LIMBS

    @property
    def _tail(self) -> int:
        return self._head + self.evaluator.size()

    @property
    def _tail_size(self) -> int:
        if (evaluator := self.evaluator).against is None:
            return 0
        return evaluator.size() + evaluator.score_size() + len(evaluator.compared_with_score()) * SQUARES * LIMBS


def _as_integers(spread: Spread, names: Sequence[str]) -> np.ndarray:
    return as_integers(np.array([spread.squares.get(name, np.zeros(SQUARES)) for name in names]))


def _squares_in(integers: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    return dict(zip(names, as_reals(integers).reshape(-1, SQUARES), strict=True))
