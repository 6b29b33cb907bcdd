"""Which columns of a labelled file hold the outcome, the site, the weights and the IDs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from relayforest.data.options import ReadOptions
from relayforest.outcomes.columns import OutcomeColumns

if TYPE_CHECKING:  # with them comes NumPy, which --help must not wait for
    from relayforest.study.rules import ColumnRules
    from relayforest.study.study import Study


@dataclass(frozen=True)
class SiteFiles:
    """Labelled files, each of them one site unless a column names the sites."""

    paths: Sequence[str | os.PathLike[str]]
    outcome: OutcomeColumns | str | None  # None: as the study or the model has it
    site_column: str | None = None
    weight_column: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    id_column: str | None = None
    rules: "ColumnRules | None" = None
    site: str | None = None  # the study's site whose conventions these files follow, whatever they are called
    largest_weight: float | None = None  # a study's cap

    def under(self, study: "Study") -> Self:
        return replace(
            self, outcome=study.outcome, id_column=study.id, rules=study.rules, largest_weight=study.largest_weight
        )
