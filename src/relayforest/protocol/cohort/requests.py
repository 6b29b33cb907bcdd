"""What a site is asked about its people. Its rows are those of `one_row_each`, and some may have no outcome."""

import math
from functools import partial
from typing import Any, ClassVar

import msgspec
import numpy as np

from relayforest.cohort import magnitudes
from relayforest.cohort.checks import own_units
from relayforest.cohort.layout import Layout
from relayforest.cohort.magnitudes import Sizes
from relayforest.cohort.people import CATEGORY, numbers_of, with_outcome
from relayforest.cohort.results import Finding
from relayforest.data.histogram import TARGET
from relayforest.errors import Refusal
from relayforest.limits import MAX_COHORT_COLUMNS
from relayforest.outcomes import kind_named
from relayforest.packing import require
from relayforest.protocol.masks.keys import require_hidden_rest
from relayforest.protocol.messages import Request, check_floor, check_names
from relayforest.protocol.policy import Basis, Subject
from relayforest.protocol.row_sums import ROUNDING_MARGIN, RowSum, RowTerms, digest_at
from relayforest.protocol.schema.columns import merge_spellings
from relayforest.protocol.schema.paid_names import named_column
from relayforest.protocol.site import Site
from relayforest.study.folds import HeldOut

_OF_COHORT: tuple[Subject, ...] = ("cohort",)


def _require_only_one(site: Site, request: Request) -> None:
    """An exact answer is given to one question of each kind, so a coordinator cannot close in on a person."""
    asked = digest_at(site, request)
    if not site.terms.simulated and site.account.pinned(type(request).__name__, asked) != asked:
        raise Refusal("A job gets one exact answer of each kind about the cohort.")


class Consents(msgspec.Struct, frozen=True):
    by_site: bool
    shares_checks: bool


class OfferParts(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = "Whether the site lets its people be described by themselves, and its check be known."
    basis: ClassVar[Basis] = "free"
    subjects: ClassVar[tuple[Subject, ...]] = _OF_COHORT
    reply_type: ClassVar[Any] = Consents

    def answer(self, site: Site) -> Consents:
        return Consents(site.policy.scores_by_site, site.policy.shares_checks)


class NameLevels(Request, frozen=True, eq=False):
    """`TARGET` stands for the classes."""

    discloses: ClassVar[str] = "The categories, of a column or of the outcome, that meet the minimum cell size."
    subjects: ClassVar[tuple[Subject, ...]] = _OF_COHORT
    reply_type: ClassVar[Any] = list[list[str]]

    columns: tuple[str, ...]
    floor: int

    def least_floor(self) -> int:
        return self.floor

    def check(self) -> None:
        check_names(self.columns, "columns", MAX_COHORT_COLUMNS + 1)
        check_floor(self.floor)

    def answer(self, site: Site) -> list[list[str]]:
        _require_only_one(site, self)
        rows, named = with_outcome(site.rows), []
        for name in self.columns:
            column = named_column(name, rows)
            common = sorted(column.names[at] for at in np.flatnonzero(column.counts() >= self.floor))
            named.append(merge_spellings(common, site, partial(named_column, name), self.floor))
        return named

    def read_reply(self, stored: list[list[str]]) -> list[list[str]]:
        require(len(stored) == len(self.columns), "its names do not fit the columns")
        return stored


class _CohortSum(RowSum, frozen=True, eq=False):
    subjects: ClassVar[tuple[Subject, ...]] = _OF_COHORT

    def admitted(self, site: Site, held_out: HeldOut) -> Site:
        site = super().admitted(site, held_out)
        if self.noise is None:
            _require_only_one(site, self)
        return site


def magnitudes_norm(n_columns: int) -> float:
    return math.sqrt(1 + n_columns * magnitudes.SQUARED_NORM) * ROUNDING_MARGIN


class CountMagnitudes(_CohortSum, frozen=True, eq=False):
    """The people without an outcome, those with one, and then the `magnitudes` of the latter for each column."""

    discloses: ClassVar[str] = (
        "The number of people with and without an outcome, and for each column of numbers, how many have a value of "
        "each order of size."
    )

    columns: tuple[str, ...]

    @property
    def flow_weight(self) -> int:
        """Those without an outcome are in no other count, so this one can have their whole norm."""
        return math.floor(magnitudes_norm(len(self.columns)))

    def size(self) -> int:
        return 2 + len(self.columns) * magnitudes.N_CELLS

    def check(self) -> None:
        check_names(self.columns, "columns", MAX_COHORT_COLUMNS + 1, least=0)

    def terms(self, site: Site) -> RowTerms:
        has_outcome, rows = ~site.rows.labels.missing(), with_outcome(site.rows)

        def add_up(factors: np.ndarray) -> np.ndarray:
            own = factors[has_outcome]
            flow = [self.flow_weight * factors[~has_outcome].sum(), own.sum()]
            return np.concatenate([flow, *(magnitudes.count(numbers_of(rows, name), own) for name in self.columns)])

        return RowTerms(np.full(len(has_outcome), magnitudes_norm(len(self.columns))), add_up)


def layout_norm(layout: Layout) -> float:
    return math.sqrt(layout.squared_norm()) * ROUNDING_MARGIN


class CountCohort(_CohortSum, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The number of people in each category and in agreed ranges of each number, the sums for each mean and "
        "deviation, and any follow-up that ended in each period. All are by the outcome, and by the study's one "
        "further column if it names one."
    )

    layout: Layout

    def size(self) -> int:
        return self.layout.size

    def check(self) -> None:
        self.layout.check()

    def admitted(self, site: Site, held_out: HeldOut) -> Site:
        site = super().admitted(site, held_out)
        allowed = CATEGORY, TARGET, (site.policy.by or TARGET).casefold()
        for grouping in () if site.terms.simulated else self.layout.groupings:
            if grouping.name.casefold() not in allowed:
                raise Refusal(
                    f"The site's study does not describe the cohort by {grouping.name[:100]!r}. Its key is `by`."
                )
        return site

    def terms(self, site: Site) -> RowTerms:
        has_outcome, rows = ~site.rows.labels.missing(), with_outcome(site.rows)
        return RowTerms(
            has_outcome * layout_norm(self.layout), lambda factors: self.layout.count(rows, factors[has_outcome])
        )


class CountSiteCohort(CountCohort, frozen=True, eq=False):
    """It has no masks, so the site adds the whole noise itself."""

    discloses: ClassVar[str] = "The same counts and sums for this site's people alone, to be shown under its name."
    option: ClassVar[str | None] = "--scores-by-site"
    is_own: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        require(not self.layout.groupings, "a site's own counts are of all its people")

    def admitted(self, site: Site, held_out: HeldOut) -> Site:
        site = super().admitted(site, held_out)
        if not site.policy.scores_by_site:
            raise Refusal(
                "The site lets its people be described only in a total. It can consent with --scores-by-site."
            )
        require_hidden_rest(site, CountCohort.__name__)
        return site

    def serve(self, site: Site) -> Any:
        return self.answer(self.admitted(site, self.held_out))


class CheckUnits(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "Which of the site's columns seem to be in another unit than at the other sites, and by about what factor."
    )
    basis: ClassVar[Basis] = "scores"
    option: ClassVar[str | None] = "--share-checks"
    subjects: ClassVar[tuple[Subject, ...]] = _OF_COHORT
    reply_type: ClassVar[Any] = list[Finding]

    sizes: dict[str, Sizes]
    label: str

    def check(self) -> None:
        require(len(self.sizes) <= MAX_COHORT_COLUMNS + 1, "there are too many columns")
        for one in self.sizes.values():
            one.check()

    def answer(self, site: Site) -> list[Finding]:
        if not site.policy.shares_checks:
            raise Refusal("The site keeps the result of its check to itself. It can consent with --share-checks.")
        _require_only_one(site, self)
        return own_units(site.name, with_outcome(site.rows), self.sizes, self.label, kind_named(site.terms.outcome))

    def read_reply(self, stored: list[Finding]) -> list[Finding]:
        require(all(one.column in self.sizes and 0 < one.ratio < math.inf for one in stored), "a finding is not valid")
        return stored
