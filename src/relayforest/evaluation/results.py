"""One model's metrics on rows that did not train it: overall, by site and by subgroup."""

from typing import Annotated

import msgspec
from msgspec.structs import force_setattr, replace

from relayforest.errors import counted
from relayforest.forest.calibration import CALIBRATION
from relayforest.forest.forest import Forest
from relayforest.metrics.marks import PEOPLE, ROWS, marked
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
    is_marked: bool = False  # its metrics say what the floor may have changed, which those of earlier releases do not
    sites_left_out: int = 0  # that had rows to score, but too few people or too few others to hide among
    site_groups: int | None = None  # in which leave-site-out left the sites out, if not singly
    fold_share: float = 1.0  # the privacy budget of each fold's model, against that of the model itself

    def __post_init__(self) -> None:
        """It may come from a model file."""
        groups = [self.overall, *self.by_site.values(), *self.by_subgroup.values()]
        layouts = {
            (
                type(one),
                len(one.class_names()),
                *(value._replace(value=None, approximate=False) for value in one.main(self.positive)),
            )
            for one in groups
        }
        require(len(layouts) == 1, "its groups differ in their outcome")
        if self.floor > 1 and not self.is_marked:
            self._mark_all_but_rows()

    def _mark_all_but_rows(self) -> None:
        """No site has said which of its counts are whole."""
        whole = {ROWS} if self.by_subgroup else {ROWS, PEOPLE}
        in_subgroups = {ROWS, PEOPLE} if sum(one.rows for one in self.by_subgroup.values()) == self.overall.rows else ()
        force_setattr(self, "overall", marked(self.overall, whole))
        force_setattr(self, "by_site", {name: marked(one, whole) for name, one in self.by_site.items()})
        force_setattr(self, "by_subgroup", {name: marked(one, in_subgroups) for name, one in self.by_subgroup.items()})
        force_setattr(self, "is_marked", True)

    def as_of(self, forest: Forest, calibrated: bool = True) -> "Evaluation":
        """With the forest's positive class, and the threshold that it had when the rows were scored."""
        threshold = forest.threshold if calibrated else forest.without_sections(CALIBRATION).threshold
        by_site, by_subgroup = (
            {name: one.at_threshold(threshold) for name, one in groups.items()}
            for groups in (self.by_site, self.by_subgroup)
        )
        overall = self.overall.at_threshold(threshold)
        return replace(self, overall=overall, by_site=by_site, by_subgroup=by_subgroup, positive=positive_of(forest))

    @property
    def omission(self) -> str:
        """A sentence on the sites whose rows are not in the results, if there are any."""
        text = "too small to be scored under the minimum cell size, or to be hidden in a total"
        return f"These results leave out the rows of {counted(self.sites_left_out, 'site')}, {text}." * bool(
            self.sites_left_out
        )

    @property
    def about_folds(self) -> str:
        """Sentences on how a validation's models differ from the one that it stands for, if they do."""
        groups = (
            f"The sites were left out in {self.site_groups} groups, so each was scored by a model that never saw it."
        )
        noise = (
            f"Each fold's model had {self.fold_share:.0%} of the privacy budget of the final one. The folds are thus "
            "noisier than the model, and their results are likely to be a little worse than its own."
        )
        return " ".join([groups] * bool(self.site_groups) + [noise] * (self.fold_share < 1))

    @property
    def positive_class(self) -> str | None:
        return names[self.positive] if len(names := self.overall.class_names()) == 2 else None


def positive_of(forest: Forest) -> int:
    """In format 1 it is the second class."""
    return 1 if forest.positive is None else forest.positive


def stored_evaluations(forest: Forest) -> dict[str, Evaluation]:
    """By their sections, the most direct first. The models of a validation are never calibrated."""
    stored = {name: forest.section(name, Evaluation) for name in (TEST, VALIDATION)}
    return {name: one.as_of(forest, calibrated=name == TEST) for name, one in stored.items() if one}
