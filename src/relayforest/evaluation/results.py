"""One model's metrics on rows that did not train it: overall, by site and by subgroup."""

from typing import Annotated

import msgspec

from relayforest.forest.forest import Forest
from relayforest.outcomes.results import Metrics
from relayforest.packing import require

# The sections of a model that hold an Evaluation: of the model itself, and of its siblings on held-out folds.
TEST, VALIDATION = "test", "validation"


class Evaluation(msgspec.Struct, frozen=True):
    overall: Metrics
    by_site: dict[str, Metrics] = {}
    by_subgroup: dict[str, Metrics] = {}
    subgroup: str | None = None  # the column that `by_subgroup` goes by
    floor: int = 1  # the largest that a site applied to its totals
    n_sites: int = 1  # whose rows are in `overall`
    design: str | None = None  # how rows were held out, where they were: "leave-site-out" or "kfold:5"
    positive: Annotated[int, msgspec.Meta(ge=0, le=1)] = 1  # of two classes, the one whose risk is of interest

    def __post_init__(self) -> None:
        """It may come from a model file."""
        groups = [self.overall, *self.by_site.values(), *self.by_subgroup.values()]
        layouts = {
            (type(one), len(one.class_names()), *(value._replace(value=None) for value in one.main(self.positive)))
            for one in groups
        }
        require(len(layouts) == 1, "its groups differ in their outcome")

    @property
    def positive_class(self) -> str | None:
        return names[self.positive] if len(names := self.overall.class_names()) == 2 else None


def stored_evaluations(forest: Forest) -> list[Evaluation]:
    stored = (forest.section(name, Evaluation) for name in (TEST, VALIDATION))
    return [evaluation for evaluation in stored if evaluation]
