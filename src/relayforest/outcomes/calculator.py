"""An outcome's part of the calculator. A kind that has one has these two files in its package.

`calculator.py` has a function `described(forest, outputs)`, which returns a `Described`. `calculator.js` has a class
`Outcome`, which is made from that one's `data`. `report/templates/calculator/page.js` says what it must do.
"""

from typing import Any, NamedTuple


class Described(NamedTuple):
    title: str  # of the page
    notes: list[str]  # sentences on how to read the result
    data: dict[str, Any]  # as JSON can hold it
