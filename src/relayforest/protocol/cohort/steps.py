"""The coordinator's part in describing a cohort: one round to find the values, and one to count them.

A round for the sites to describe their tables comes first, unless the study declares the columns.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from relayforest.cohort import magnitudes
from relayforest.cohort.checks import of_the_fewer, shown_units
from relayforest.cohort.entries import Entries
from relayforest.cohort.groups import Groups
from relayforest.cohort.layout import Layout
from relayforest.cohort.magnitudes import Sizes
from relayforest.cohort.results import Cohort, Finding
from relayforest.cohort.tallies import Counted, Tallies
from relayforest.data.histogram import TARGET
from relayforest.data.names import in_class_order, merge_names
from relayforest.data.schema import Feature
from relayforest.data.units import DURATIONS
from relayforest.errors import DataError, notice
from relayforest.limits import MAX_COHORT_COLUMNS, MAX_COHORT_GROUPS
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.protocol.cohort.budget import by_site_share, first_round_share
from relayforest.protocol.cohort.requests import (
    CheckUnits,
    Consents,
    CountCohort,
    CountMagnitudes,
    CountSiteCohort,
    NameLevels,
    OfferParts,
    layout_norm,
    magnitudes_norm,
)
from relayforest.protocol.cohort.variables import Found, declared_levels, declared_range, layout_of, with_by_as_text
from relayforest.protocol.jobs.runner import Runner
from relayforest.protocol.masks.keys import safe_to_show
from relayforest.protocol.messages import Steps
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.schema.agreement import columns_and_classes
from relayforest.protocol.schema.columns import Agreed
from relayforest.protocol.schema.paid_names import select_names
from relayforest.protocol.spending import SHARES, Spending
from relayforest.settings import DEFAULT_FLOOR
from relayforest.study.public import PublicSchema
from relayforest.study.study import Study

_USUAL_PEOPLE = 1 << 20
_EXACT_BITS = 48  # of an exact sum, which leaves a mean about fourteen digits


class CohortRunner(Runner[Cohort]):
    """`study` names the outcome, and is as `for_cohort` gives it."""

    def __init__(self, terms: JobTerms, study: Study, given: PublicSchema, min_sites: int | None = None) -> None:
        super().__init__(terms, min_sites)
        self._terms, self._study, self._given, self._spending = terms, study, given, Spending(self.federation)
        self._floor = max(terms.floor, DEFAULT_FLOOR)  # for names

    def progress(self) -> tuple[str, float]:
        return "Counting", 0.0

    def steps(self) -> Steps[Cohort]:
        federation, given, by = self.federation, self._given, self._study.by
        agreeing = columns_and_classes(self._spending, given, self._terms.floor, self._floor)
        if declared := given.features():
            features = with_by_as_text(declared, by)
            agreed, *first = yield from federation.side_by_side(agreeing, *self._first_round(features))
        else:
            agreed = yield from agreeing
            features = with_by_as_text(agreed.features, by)
            first = yield from federation.side_by_side(*self._first_round(features))
        levels, (without_outcome, found, sizes), consents = first
        classes = in_class_order(levels.pop(TARGET)) if TARGET in levels else agreed.classes
        layout, times = layout_of(given, features, by, found._replace(classes=classes, levels=levels))
        shown = self._sites_to_show(consents)
        sharing = [site for site in federation.sites if consents[site].shares_checks]
        share = by_site_share(layout) * self._spending.left * bool(shown)
        total, by_site, checks = yield from federation.side_by_side(
            self._count(layout, self._spending.left - share, found.n_people),
            self._count_by_site(layout.for_one_site(), share, found.n_people, shown),
            federation.ask(dict.fromkeys(sharing, CheckUnits(sizes, given.label))),
        )
        tallies = Tallies(total, by_site, by_site.keys() == set(federation.sites))
        told = [msgspec.structs.replace(one, site=site) for site, own in checks.items() for one in own]
        findings = of_the_fewer([*shown_units(tallies, given.label, given.kind), *told])
        return self._published(tallies, without_outcome, times, agreed, sizes, findings, tuple(checks))

    def _first_round(self, features: Sequence[Feature]) -> list[Steps[Any]]:
        """The names come first, since only people who can still pay in full count towards them."""
        if len(features) > MAX_COHORT_COLUMNS:
            raise DataError(
                f"There are {len(features):,} columns, and a cohort is described by at most {MAX_COHORT_COLUMNS:,}. "
                "List fewer as the study's `features`, or leave some out with --drop."
            )
        given = self._given
        unnamed = [one.name for one in features if one.kind == "text" and not declared_levels(given, one.name)]
        numeric = [one for one in features if one.kind != "text"] + [Feature(TARGET, "number")] * bool(
            given.kind.model.surveyed
        )
        share = first_round_share(len(features) + 1, len(numeric), bool(unnamed))
        return [self._names(unnamed), self._locate(numeric, share), self.federation.ask_all(OfferParts())]

    def _names(self, columns: list[str]) -> Steps[dict[str, list[str]]]:
        """An exact cohort names its classes here too, since the sites' descriptions have even those of one person."""
        federation, given = self.federation, self._given
        columns += [TARGET] * (self._spending.exact and given.kind.predicts_classes and not given.rules.classes)
        if not columns:
            return {}
        if not self._spending.exact:
            named = (yield from select_names(self._spending, SHARES["levels of a cohort"], columns, self._floor)).names
        elif federation.simulated:
            named = yield from federation.ask_pool(NameLevels(tuple(columns), self._terms.floor))
        else:
            replies = yield from federation.ask_all(NameLevels(tuple(columns), self._terms.floor))
            named = [merge_names(lists) for lists in zip(*replies.values(), strict=True)]
        return dict(zip(columns, named, strict=True))

    def _locate(
        self, numeric: Sequence[Feature], share: float
    ) -> Steps[tuple[tuple[float, float], Found, dict[str, Sizes]]]:
        """The people without an outcome and their noise; where the values lie; and the counts for the sites' checks."""
        noise = self._spending.noise("magnitudes", share, magnitudes_norm(len(numeric)))
        request = CountMagnitudes(tuple(one.name for one in numeric), noise=noise, largest=_USUAL_PEOPLE, unit=0.5)
        total, sigma = (yield from self.federation.real_total(request)), self.federation.sigma(noise)
        if not sigma and total[1] < self._terms.floor:
            raise DataError(f"The cohort has fewer people than the minimum cell size of {self._terms.floor}.")
        spreads, sizes = {}, {}
        for feature, counts in zip(numeric, total[2:].reshape(len(numeric), magnitudes.N_CELLS), strict=True):
            spreads[feature.name], own = magnitudes.locate(
                counts, sigma, total[1], declared_range(self._given, feature.name)
            )
            if feature.kind == "number":
                sizes[self._given.label if feature.name == TARGET else feature.name] = own.blurred(self._terms.floor)
        without_outcome = total[0] / request.flow_weight, sigma / request.flow_weight
        return without_outcome, Found((), {}, spreads, float(total[1]), sigma), sizes

    def _sites_to_show(self, consents: dict[str, Consents]) -> list[str]:
        willing = {site: consents[site].by_site for site in self.federation.sites}
        if sum(willing.values()) > MAX_COHORT_GROUPS:
            notice(f"The cohort is not described by site, since there are more than {MAX_COHORT_GROUPS}.")
        return safe_to_show(willing) if len(willing) > 1 and sum(willing.values()) <= MAX_COHORT_GROUPS else []

    def _cells(self, step: str, layout: Layout, share: float, n_people: float) -> dict[str, Any]:
        largest = 2 * max(n_people, 1) * layout_norm(layout)
        unit = 2.0 ** (int(largest).bit_length() - _EXACT_BITS)  # a power of two, which keeps whole counts whole
        return {"noise": self._spending.noise(step, share, layout_norm(layout)), "largest": largest, "unit": unit}

    def _count(self, layout: Layout, share: float, n_people: float) -> Steps[Counted]:
        request = CountCohort(layout, **self._cells("counts", layout, share, n_people))
        return Counted(layout, (yield from self.federation.real_total(request)), self.federation.sigma(request.noise))

    def _count_by_site(
        self, layout: Layout, share: float, n_people: float, sites: list[str]
    ) -> Steps[dict[str, Counted]]:
        if not sites:
            return {}
        request = CountSiteCohort(layout, **self._cells("by site", layout, share, n_people))
        replies, sigma = (
            (yield from self.federation.ask(dict.fromkeys(sites, request))),
            request.noise and request.noise.sigma,
        )
        return {site: Counted(layout, reply * request.step(1), sigma or 0.0) for site, reply in replies.items()}

    def _published(
        self,
        tallies: Tallies,
        without_outcome: tuple[float, float],
        times: Sequence[float],
        agreed: Agreed,
        sizes: dict[str, Sizes],
        findings: Sequence[Finding],
        shared_checks: tuple[str, ...],
    ) -> Cohort:
        terms, given = self._terms, self._given
        outcome = OutcomeColumns(given.label, given.outcome, given.event)
        durations = {
            one.column: one.meaning
            for one in agreed.conventions.known
            if one.written == "duration" and one.meaning in DURATIONS
        }
        groups = Groups(tallies, outcome, 1 if terms.budget else terms.floor)
        entries = Entries(groups, durations)
        for name in groups.left_out:
            notice(
                f"The cohort is not described by {name}: some of those groups hold nearly the same people as others "
                "that are shown, so subtraction would give a few people away. With noise, both are given."
            )
        numbers = *entries.flow(*without_outcome), *entries.table(times)
        return Cohort(
            outcome,
            agreed.unit or given.rules.unit or "",
            tuple(self.federation.sites),
            terms.spent,
            terms.floor,
            tuple(entries.columns),
            groups.groupings,
            numbers,
            sizes,
            tuple(findings),
            shared_checks,
            self._study.title,
            given.rules.horizons,
            terms.simulated,
            terms.seeded_trial,
            tuple(groups.left_out),
        )
