"""Where one site's people differ from the others', as a wrong unit or code would make them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from relayforest.cohort import magnitudes, numbers
from relayforest.cohort.magnitudes import Sizes
from relayforest.cohort.people import CATEGORY, levels_of, numbers_of
from relayforest.cohort.results import ANALYSED, OTHERS, PEOPLE, Cohort, Column, Finding
from relayforest.cohort.tallies import Tallies
from relayforest.data.histogram import TARGET
from relayforest.data.rows import Rows
from relayforest.digits import significant
from relayforest.errors import listed, notice
from relayforest.outcomes.kind import OutcomeKind

_RATIO, _GAP = 1.8, 0.6  # of medians, low enough for pounds against kilograms; and Kolmogorov's distance with it
_LARGE_RATIO, _SMALL_GAP = 6.0, 0.45  # A skewed column overlaps even so. Follow-up must differ this much, as weeks do.
_Z = 3.5
_MIXED_SHARE = 0.15  # of the other people, who are on the site's scale
_LEAST_PEOPLE = 10
_LOG_ODDS_GAP, _RATE_GAP = 1.2, 0.1  # between a site's share of an outcome and the others'


def _unit_ratio(
    edges: np.ndarray, own: np.ndarray, others: np.ndarray, sigma: float, is_whole: bool, is_time: bool
) -> tuple[float, bool] | None:
    """The ratio of the medians and whether it is doubtful, if the two histograms look like two units.

    `sigma` is the noise in a bin of either. The edges are those of the bins' ends.
    """
    if (fewest := min(own.sum(), others.sum())) < _LEAST_PEOPLE:
        return None
    ours, theirs = (numbers.monotone(np.append(0, one.cumsum() / one.sum())) for one in (own, others))
    median, their_median = np.interp(0.5, ours, edges), np.interp(0.5, theirs, edges)
    smaller, larger = sorted([abs(median), abs(their_median)])
    if not median * their_median > 0 or (is_whole and (smaller <= 0.5 or larger < magnitudes.LARGEST_CODE)):
        return None
    ratio, gap = median / their_median, abs(ours - theirs).max()
    factor, n_filled = max(ratio, 1 / ratio), np.count_nonzero(own + others)
    is_large = (factor >= _LARGE_RATIO and gap > _SMALL_GAP) or (factor >= _RATIO and gap > _GAP and not is_time)
    if not is_large or gap < _Z * np.sqrt(0.5 / fewest + n_filled / 4 * (sigma / fewest) ** 2):
        return None
    beyond = np.interp(median, edges, theirs)
    alike = 2 * min(beyond, 1 - beyond)
    is_majority = own.sum() + alike * others.sum() > (own.sum() + others.sum()) / 2
    return None if alike > _MIXED_SHARE and is_majority else (float(f"{ratio:.2g}"), bool(alike > _MIXED_SHARE))


def own_units(site: str, rows: Rows, sizes: Mapping[str, Sizes], label: str, kind: OutcomeKind) -> list[Finding]:
    """A site's own check, against all sites' `sizes` by column. The outcome's are under its `label`."""
    findings = []
    for name, everyone in sizes.items():
        counts, sigma = np.array(everyone.counts), everyone.sigma
        own = magnitudes.size_counts(numbers_of(rows, TARGET if name == label else name))
        others = np.where(counts > 0, counts - own, 0) if sigma else (counts - own).clip(0)
        if found := _unit_ratio(
            magnitudes.BOUNDS, own, others, sigma, everyone.is_whole, kind.has_follow_up and name == label
        ):
            findings.append(Finding(site, name, *found))
    return findings


def shown_units(tallies: Tallies, label: str, kind: OutcomeKind) -> Iterator[Finding]:
    """The coordinator's check of the sites that are shown by themselves, from their published bins."""
    place = len(tallies.partitions) - 1
    if (partition := tallies.partitions[place]).grouping is not None or not partition.groups:
        return
    for tally in tallies:
        if (variable := tally.variable).kind == "number" and variable.edges:
            edges = np.array([variable.edges[0], *variable.edges, variable.edges[-1]])
            everyone, is_label = numbers.bins_of(variable, tally.everyone[0, 0]), variable.name == TARGET
            for site, own in zip(partition.groups, numbers.bins_of(variable, tally.parts[place][0]), strict=True):
                if found := _unit_ratio(
                    edges, own, everyone - own, tally.sigma, variable.is_whole, kind.has_follow_up and is_label
                ):
                    yield Finding(str(site), label if is_label else variable.name, *found)


def of_the_fewer(findings: Iterable[Finding]) -> list[Finding]:
    """A large site with a wrong unit makes the others look wrong too, the other way, though doubtfully.

    So of two opposite findings that of the fewer sites stands, or else that which is beyond doubt.
    """
    own = list({(one.site, one.column): one for one in findings}.values())

    def against(column: str, is_larger: bool) -> tuple[float, bool]:
        alike = [one for one in own if one.column == column and (one.ratio > 1) == is_larger]
        return len(alike) or np.inf, all(one.is_doubtful for one in alike)

    return [one for one in own if against(one.column, one.ratio > 1) <= against(one.column, one.ratio < 1)]


def in_words(finding: Finding, is_own: bool = False) -> str:
    place, factor = "here" if is_own else f"at site {finding.site!r}", max(finding.ratio, 1 / finding.ratio)
    size = f"roughly {significant(factor, 1)} times as {'large' if finding.ratio > 1 else 'small'}"
    if finding.is_doubtful:
        return (
            f"Column {finding.column!r} comes in two units, it seems. Its values {place} are {size} as most other "
            "people's, but some sites share this scale, so the fault may lie with the rest."
        )
    return f"Column {finding.column!r} seems to be in a wrong unit {place}: its values are {size} as the other sites'."


def notice_units(findings: Sequence[Finding], is_own: bool = False) -> None:
    for finding in findings:
        fault = f"{in_words(finding, is_own)} Compare the units before any training."
        table, whose = f"[sites.{finding.site}.columns.{finding.column}]", "this" if is_own else "that"
        remedy = (
            "If it is wrong, give the exact number that multiplies these values into the study's unit as `scale`, "
            f"under {table} in {whose} site's study file."
        )
        notice(fault if finding.is_doubtful else f"{fault} {remedy}")


def notice_codes(cohort: Cohort, rows: Rows, site: str | None) -> None:
    """For the holder of the rows: columns whose levels have other shares than at the other sites, or that are empty."""
    n_own, n_all = rows.features.n_rows, cohort.entry(PEOPLE, "count", level=ANALYSED).value or 0
    if min(n_own, n_all - n_own) < _LEAST_PEOPLE:
        return
    found: dict[str, list[str]] = {}
    for column in cohort.columns:
        if fault := _fault(cohort, column, rows, n_all - n_own):
            found.setdefault(fault, []).append(repr(column.name))
    for fault, names in found.items():
        notice(f"{fault.format(f'at site {site!r}' if site else 'here')}: {listed(names)}.")


def _fault(cohort: Cohort, column: Column, rows: Rows, n_others: float) -> str | None:
    n_own, missing = rows.features.n_rows, cohort.entry(column.name, "missing")
    if not column.is_outcome and levels_of(rows, column.name).missing().all():
        is_filled = missing.value is not None and n_own + n_others - missing.value > n_others / 2 + _Z * (
            missing.error or 0
        )
        return "Columns that other sites fill are empty {}" if is_filled else None
    entries = [cohort.entry(column.name, "count", level=level) for level in column.levels]
    if not entries or any(entry.value is None for entry in entries):
        return None
    values = levels_of(rows, CATEGORY if column.is_outcome else column.name)
    places = values.positions_in(column.levels, singly=True)
    places = np.where((places < 0) & ~values.missing() & (OTHERS in column.levels), len(entries) - 1, places)
    own = np.bincount(places + 1, minlength=len(entries) + 1)[1:]
    others = (np.array([entry.value for entry in entries]) - own).clip(0)
    if min(own.sum(), others.sum()) < _LEAST_PEOPLE:
        return None
    ours, theirs = own / own.sum(), others / others.sum()
    noise = np.array([entry.error for entry in entries]) / others.sum()
    gaps = abs(ours - theirs) - _Z * np.sqrt(0.25 / own.sum() + 0.25 / others.sum() + noise**2)
    if not column.is_outcome:
        is_odd = gaps.max() > 0 and abs(ours - theirs).sum() / 2 > _SMALL_GAP
        return "Levels have other shares {} than at the other sites, as if they were swapped" if is_odd else None
    log_odds = [np.log((share + 0.005) / (1.005 - share)) for share in (ours, theirs)]
    is_odd = ((gaps > 0) & (abs(ours - theirs) > _RATE_GAP) & (abs(log_odds[0] - log_odds[1]) > _LOG_ODDS_GAP)).any()
    return "The outcome is far commoner or rarer {} than at the other sites, so check its codes" if is_odd else None
