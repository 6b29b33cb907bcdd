"""The units that cells can show, and the way from one to another."""

import re
from collections.abc import Mapping

import numpy as np

from relayforest.data.table import Numbers
from relayforest.errors import DataError

DAY = 86400  # seconds
DAYS_A_YEAR = 365.2425  # of the calendar, for dates
DURATIONS = {
    "years": 365.25 * DAY,
    "months": 365.25 * DAY / 12,
    "weeks": 7 * DAY,
    "days": DAY,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
}
SPELLINGS = {
    "years": "years?|yrs?|y",
    "months": "months?|mos?|mths?",
    "weeks": "weeks?|wks?|w",
    "days": "days?|d",
    "hours": "hours?|hrs?|h",
    "minutes": "minutes?|mins?",
    "seconds": "seconds?|secs?|s",
}
MIXED = "several units"  # of durations, where no cell may decide how the others are counted
SHARE = "share"  # the cell 12% is read as 0.12
CURRENCIES = tuple("$€£¥₹")
_CONVERTIBLE: tuple[Mapping[str, float], ...] = DURATIONS, {SHARE: 100, "%": 1}
_ROWS_TO_TELL = 30  # fewer may all be short by chance
_FAR = 10  # times a model's largest value. Seconds are 60 times the next unit, or more.


def unit_named(text: str) -> str:
    """A study's unit, in our spelling if it is one that we can convert."""
    spellings = SPELLINGS | {"%": "per ?cent", SHARE: "shares?"}
    return next((unit for unit, spelt in spellings.items() if re.fullmatch(spelt, text, re.IGNORECASE)), text)


def in_unit(column: Numbers, unit: str | None, what: str) -> Numbers:
    """An outcome's amounts in this unit, or else as they were written. Plain numbers are taken to have it already."""
    if column.written_in and not column.unit:
        if unit:
            raise DataError(f"{what} holds durations, which the study's `unit` converts. Take out the site's `scale`.")
        return Numbers(column.values)
    if column.written_in == MIXED and not unit:
        raise DataError(f"{what} has {MIXED}, and no cell may choose one here. Give its `unit` in a study file.")
    own, unit = column.unit, unit or column.written_in or column.unit
    for sizes in _CONVERTIBLE:
        if own in sizes and unit in sizes and own != unit:
            return Numbers(column.values.astype(np.float64) * sizes[own] / sizes[unit], unit=unit)
    is_spelt_out = own in CURRENCIES and unit not in (*CURRENCIES, *DURATIONS, SHARE, "%")  # such as USD
    if own not in ("", unit) and not is_spelt_out:
        raise DataError(
            f"{what} is in {unit_in_words(column.written_in or own)}, which cannot be converted to "
            f"{unit_in_words(unit)}. Check that it is the right column, and write it in that unit."
        )
    return Numbers(column.values, unit=unit)


def agreed_unit(by_site: Mapping[str, str], what: str) -> str:
    """The unit of all sites' outcome. A currency's sign is only a way to write a number, so a site may leave it out."""
    sites = {unit: site for site, unit in reversed(list(by_site.items()))}
    if any(unit in CURRENCIES for unit in sites):
        sites.pop("", None)
    if len(sites) > 1:
        found = " but ".join(f"in {unit_in_words(unit)} at site {site!r}" for unit, site in sorted(sites.items()))
        raise DataError(
            f"Column {what!r} is {found}. Write it alike, or give it a `unit` in a study file, such as "
            'unit = "days": durations are then converted, and plain numbers must have that unit.'
        )
    return next(iter(sites), "")


def refuse_other_size(column: Numbers, unit: str, largest: float, what: str) -> None:
    """Plain numbers may count anything. So where only the column or only the model has a unit, sizes must tell.

    The model has `unit`, and was trained on amounts up to about `largest`.
    """
    if (unit, column.unit) not in ((unit or None, ""), ("", "seconds"), ("", SHARE)):
        return
    if not len(sizes := np.abs(column.values[np.abs(column.values) > 0])):
        return
    if column.unit == SHARE:
        is_unlike = largest > 2 * max(1, sizes.max())
    else:
        is_small = unit in DURATIONS and len(sizes) >= _ROWS_TO_TELL and _FAR * sizes.max() < largest
        is_unlike = is_small or np.median(sizes) > _FAR * largest
    if is_unlike:
        cells = {"": "plain numbers", SHARE: "per cent signs"}.get(column.unit, "durations")
        raise DataError(
            f"{what} has {cells}, and the model was trained on {unit_in_words(unit)} of quite another size. Write it "
            "as in the training rows, with any unit in each cell."
        )


def refuse_unless_seconds(column: Numbers, written_in: str, largest: float, what: str) -> None:
    """Plain numbers, for a model that was trained on durations of up to about `largest` seconds."""
    size = DURATIONS.get(written_in, 1)
    if size > 1 and 0 < np.nanmax(np.abs(column.values), initial=0) < 2 * largest / size:
        raise DataError(
            f"{what} has plain numbers, which would count as seconds, and the model was trained on durations in "
            f"{written_in}. Write the unit in each cell, or give seconds."
        )


def unit_in_words(unit: str) -> str:
    return {"": "plain numbers", SHARE: "shares (12% is 0.12)"}.get(unit, unit)
