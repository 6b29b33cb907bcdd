"""Choosing between two readings of a cell, such as 2,510 or 03/04/2020."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relayforest.data.options import ReadOptions
from relayforest.data.table import Numbers
from relayforest.io.packs import DATES, NUMBERS, Family
from relayforest.io.places import Places


class Doubt(NamedTuple):
    """A column with cells that two ways read differently."""

    values: dict[str, np.ndarray]  # under each way
    mark: str  # `.` or `,` in a number; `/` for a date
    is_dotted: bool
    line: int
    n_cells: int


class Clue(NamedTuple):
    """The cells of a column that only one way can read."""

    way: str
    line: int
    weight: int


class Settler:
    """For one file. An option comes first, then what the model keeps, then the cells, and then custom.

    For a model, and with `epsilon`, other cells can stop the reading but not change what is expected of a cell.
    """

    def __init__(self, options: ReadOptions, delimiter: str | None, places: Places) -> None:
        self._options, self._delimiter, self._places = options, delimiter, places
        self._known = options.conventions
        self._anywhere = self._known.meanings("mark", None)
        self.clues: dict[str, Clue] = {}
        self.chosen: dict[str, str] = {}  # later blocks must agree

    def ways(self, family: Family) -> Sequence[str]:
        if family is NUMBERS:
            return [self._options.decimal] if self._options.decimal else ["point", "comma"]
        if family is not DATES or self._options.date_order:
            return [self._options.date_order or ""]
        orders = self._anywhere.get("/", set())
        return sorted(orders)[-2:] if "ymd" in orders else ["dmy", "mdy"]

    def way_of(self, name: str) -> str | None:
        return self.chosen.get(name) or (self.clues[name].way if name in self.clues else None)

    def settle(self, doubts: dict[str, Doubt]) -> dict[str, Numbers]:
        anywhere, unlike_training = dict[str, list[str]](), dict[str, list[str]]()
        weights = Counter[str]()
        for name, clue in self.clues.items() if doubts else ():
            anywhere.setdefault(clue.way, []).append(name)
            weights[clue.way] += clue.weight
            if not any(clue.way in ways for ways in self._known.meanings("mark", name).values()):
                unlike_training.setdefault(clue.way, []).append(name)
        for name, doubt in doubts.items():
            known = self._known.meanings("mark", name).get(doubt.mark) or self._anywhere.get(doubt.mark, set())
            expected = min(known) if len(known) == 1 else None if known else self._customary(doubt)
            others = unlike_training if len(known) == 1 else anywhere
            own = self.clues.get(name)
            shown = [own.way] if own else [way for way in doubt.values if way in others]
            way = shown[0] if len(shown) == 1 else expected
            advice = "Give --date-order dmy or mdy." if doubt.mark == "/" else "Give --decimal point or comma."
            if way not in doubt.values or (self._options.declared and not expected):
                what = "is the day or the month first" if doubt.mark == "/" else "does the mark part thousands"
                why = "the training files differed, and " * bool(known) + "nothing in the file settles it"
                why = "with epsilon, other cells must not settle it" if self._options.declared else why
                raise self._places.fault(name, doubt.line, f"{why}: {what}? {advice}")
            if way != expected:
                is_mixed = all(one in anywhere for one in doubt.values)
                witness, weight = name if own else others[way][0], own.weight if own and is_mixed else weights[way]
                self._check_clues(name, doubt, witness, weight, bool(expected), advice)
            self.chosen[name] = way
        return {
            name: Numbers(doubt.values[self.chosen[name]], "date" if doubt.mark == "/" else "number")
            for name, doubt in doubts.items()
        }

    def _check_clues(self, name: str, doubt: Doubt, witness: str, weight: int, overturns: bool, advice: str) -> None:
        """A few cells never decide for many."""
        line = self.clues[witness].line
        many = f"{doubt.n_cells:,} other cell(s)" + ("" if witness == name else f" of column {name!r}")
        is_fixed = overturns and (self._options.trained or self._options.declared)
        if is_fixed or weight < min(doubt.n_cells / 3, max(6, doubt.n_cells / 15)):
            unlike = "as the model expects" if is_fixed and self._options.trained else "as most are"
            why = f"this cell is not written {unlike}, and would decide how {many} are read."
            raise self._places.fault(witness, line, f"{why} Correct it if it is a slip. {advice}")
        if weight < doubt.n_cells / 3:
            self._places.notice(witness, f"the few cells like this one decide how {many} are read. {advice}", line)

    def _customary(self, doubt: Doubt) -> str | None:
        """03.04.2020 is day first everywhere; decimal commas go with semicolons, and seldom with commas."""
        if doubt.mark == "/":
            return "dmy" if doubt.is_dotted else None
        if doubt.mark == ",":
            return "point" if self._delimiter == "," and not self._options.trained else None
        return None if self._delimiter == ";" or self._anywhere.get(",") == {"comma"} else "point"
