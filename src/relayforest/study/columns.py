"""What a study file says about the outcome, the columns and the sites."""

import datetime
import math
from dataclasses import asdict
from typing import Any

import msgspec

from relayforest.data.names import match_names, text_of
from relayforest.data.schema import MAX_NAMED_LEVELS
from relayforest.data.table import Kind
from relayforest.data.units import DURATIONS, unit_named
from relayforest.io.spellings import level_text, tidy
from relayforest.limits import MAX_CLASSES, MAX_HORIZONS, MAX_UNIT_LENGTH
from relayforest.outcomes import kind_named
from relayforest.outcomes.columns import ROLES, OutcomeColumns
from relayforest.outcomes.kind import Role
from relayforest.settings import is_whole
from relayforest.study.column_rule import ColumnRule
from relayforest.study.rules import ColumnRules
from relayforest.study.sections import Section, is_name, list_of, table_of
from relayforest.study.site_rule import FileFormat, SiteColumn, SiteRule

FORMAT_KEYS = FileFormat.__struct_fields__

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["number", "numeric"], "number"),
    **dict.fromkeys(["text", "category", "categorical"], "text"),
    "date": "date",
}
_FORMAT_WORDS = {
    "header": 'true, false, or a list of names such as ["age", "sex"]',
    "skip_rows": "a number of lines",
    "delimiter": 'one character, or "tab" or "space"',
    "decimal": '"point" or "comma"',
    "date_order": '"dmy", "mdy" or "ymd"',
}


def column_rules(top: Section) -> ColumnRules:
    outcome = OutcomeColumns.from_keys(
        {key: top.text(key) for key in ROLES}, lambda keys, fault: top.fail(" and ".join(keys), fault)
    )
    features, header = top.names("features") or None, _header(top)
    if features and set(features) <= set(header):  # so that an array's columns have one order, whichever names them
        features = tuple(filter(set(features).__contains__, header))
    roles = outcome.roles if outcome else {}
    sections = top.sections("columns", ["type", "levels", "map", "missing", "range", "unit", "reference"])
    columns = {name: _column(section, roles.get(name)) for name, section in sections.items()}
    known = {*roles, *(features or ())}
    for name, role in roles.items():
        if name in (features or ()):
            top.fail("features", f"has the {role.key}, {name!r}. Take it out.")

    def check_name(section: Section, name: str) -> None:
        if name not in roles and (at := match_names([name], list(roles))[0]) >= 0:
            section.fail(f"columns.{name}", f"must be spelt as the outcome is: {list(roles)[at]!r}.")
        if outcome and features and name not in known:
            section.fail(f"columns.{name}", "is neither the outcome nor among the features. Check its spelling.")

    sites = {}
    for name in columns:
        check_name(top, name)
    for site, section in top.sections("sites", ["rename", "columns", *FORMAT_KEYS]).items():
        sites[site] = _site(section, columns)
        for name in sites[site].columns:
            check_name(section, name)
    rules = ColumnRules(None, columns, features, header, sites, format=_format(top), horizons=_horizons(top, outcome))
    return msgspec.structs.replace(rules, **asdict(outcome)) if outcome else rules


def _horizons(top: Section, outcome: OutcomeColumns | None) -> tuple[float, ...]:
    is_time = list_of(lambda value: type(value) in (int, float) and 0 < value < 1e150)
    wording = f"a list of at most {MAX_HORIZONS} times above 0, such as [365, 1825]"
    times = top.get("horizons", lambda value: is_time(value) and len(value) <= MAX_HORIZONS, wording, ())
    if times and outcome and "times" not in kind_named(outcome.kind).options:
        top.fail("horizons", "are for a time to an event. Take them out.")
    return tuple(sorted(set(map(float, times))))


def _header(section: Section) -> tuple[str, ...]:
    return section.names("header") if isinstance(section.values.get("header"), list) else ()


def _format(section: Section) -> FileFormat:
    values = {}
    for key, value in section.values.items():
        if key not in FORMAT_KEYS or (key == "header" and isinstance(value, list)):
            continue
        if getattr(FileFormat(), key) == ():
            cells = section.get(key, list_of(is_cell), 'a list, such as ["a", "b"]')
            value = [tidy(cell) if isinstance(cell, str) else cell_text(cell) for cell in cells]
        elif key == "delimiter" and isinstance(value, str):
            value = {"tab": "\t", "space": " "}.get(value, value)
        try:
            msgspec.convert({key: value}, FileFormat)
        except msgspec.ValidationError:
            section.fail(key, f"must be {_FORMAT_WORDS.get(key, 'a text in quotes')}.")
        values[key] = value
    return msgspec.convert(values, FileFormat)


def _site(section: Section, columns: dict[str, ColumnRule]) -> SiteRule:
    given = section.get("rename", table_of(is_name), 'like { cholesterol = "chol" }', {})
    rename = {tidy(old): tidy(new) for old, new in given.items()}
    sections = section.sections("columns", ["map", "missing", "scale", "offset"])
    names = section.distinct("columns", (n if n in rename.values() else rename.get(n, n) for n in sections))
    own = {name: _site_column(one, columns.get(name)) for name, one in zip(names, sections.values(), strict=True)}
    return SiteRule(_header(section), rename, _format(section), own)


def _site_column(section: Section, shared: ColumnRule | None) -> SiteColumn:
    scale = section.get("scale", lambda value: _is_finite(value) and value != 0, "a number other than 0", 1)
    offset = section.get("offset", _is_finite, "a number", 0)
    if (scale, offset) != (1, 0) and shared and shared.kind not in (None, "number"):
        section.fail("scale" if scale != 1 else "offset", f"does not fit a column of the type {shared.kind}.")
    if shared and shared.kind == "date" and (_map(section) or not all(map(_is_date, _missing(section)))):
        section.fail("map" if _map(section) else "missing", "does not fit a date, which takes only missing dates.")
    return SiteColumn(tuple(map(cell_text, _missing(section))), _map(section), float(scale), float(offset))


def _column(section: Section, role: Role | None) -> ColumnRule:
    """`role` is given for a column of the outcome."""
    kind = _KINDS.get(section.get("type", lambda value: is_name(value) and value in _KINDS, "number, text or date"))
    levels = section.distinct("levels", map(cell_text, section.get("levels", list_of(is_cell), "a list of values", ())))
    codes, missing = _map(section), _missing(section)
    bounds = section.get("range", _is_range, "two numbers or two dates, the lower one first: [50, 700]")

    needed: Kind | None = role.type if role else None
    has_dates = any(map(_is_date, [*missing, *(bounds or ())]))
    reference = section.get("reference", is_cell, "one of the levels")
    is_text = levels or codes or reference is not None
    kind = kind or ("date" if has_dates else "number" if bounds else needed or ("text" if is_text else None))
    if kind == "text":
        levels = levels or tuple(dict.fromkeys(codes.values()))
        if unlisted := [code for code in codes.values() if code not in levels]:
            section.fail("map", f"leads to {unlisted[0]!r}, which is not among the levels.")
    if role and kind != needed:
        holds = "classes. Use levels, or name it as the target" if needed == "text" else f"{needed}s"
        section.fail("range" if bounds else "type", f"does not fit the {role.key}, whose values are {holds}.")
    if role and role.codes and not all(role.codes.of(levels)):
        section.fail("map" if codes else "levels", f"must give {role.codes.meaning}.")
    if (bounds and kind == "text") or (levels and kind != "text"):
        section.fail("range" if kind == "text" else "levels", f"does not fit a column of the type {kind}.")
    if (kind == "date" or has_dates) and (
        kind != "date" or codes or not all(map(_is_date, [*missing, *(bounds or ())]))
    ):
        section.fail(
            "type", "is date only with no map, and with dates such as 2020-01-31, unquoted, in range and missing."
        )
    if len(levels) > (most := MAX_CLASSES if role else MAX_NAMED_LEVELS):
        section.fail("levels", f"has more than {most:,} values, which is the limit.")
    limits = bounds and (_amount(bounds[0]), _amount(bounds[1]))
    unit = section.get("unit", lambda value: is_name(value) and len(value) <= MAX_UNIT_LENGTH, 'short, such as "days"')
    if unit and kind == "text":
        section.fail("unit", "is for a number or a time, and this column has levels.")
    if (unit := unit and unit_named(tidy(unit))) and kind == "date" and unit not in DURATIONS:
        section.fail("unit", f"must be one of {', '.join(DURATIONS)}.")
    if reference is not None:
        if role or kind != "text":
            section.fail("reference", "is for a feature with levels." + " For a class, use `positive`." * bool(role))
        if match_names([reference := cell_text(reference)], levels or [reference])[0] < 0:
            section.fail("reference", f"is {reference!r}, which is not among the levels.")
    return ColumnRule(kind, tuple(map(cell_text, missing)), codes, levels, limits, unit, reference)


def _map(section: Section) -> dict[str, str]:
    given = section.get("map", table_of(is_cell), 'like { "0" = "no", "1.5" = "yes" }', {})
    return dict(zip(section.distinct("map", map(cell_text, given)), map(cell_text, given.values()), strict=True))


def _missing(section: Section) -> list[Any]:
    return section.get("missing", list_of(lambda value: is_cell(value) or _is_date(value)), "a list of values", [])


def cell_text(value: Any) -> str:
    """As a cell with this value is read."""
    return level_text(value, decimal_comma=False) if isinstance(value, str) else text_of(_amount(value))


def is_cell(value: Any) -> bool:
    return is_name(value) or _is_number(value)


def _amount(value: Any) -> float:
    if not _is_date(value):
        return float(value)
    moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _is_number(value: Any) -> bool:
    return is_whole(value, -(2**63), 2**63) or (isinstance(value, float) and value == value)


def _is_finite(value: Any) -> bool:
    return _is_number(value) and math.isfinite(value)


def _is_date(value: Any) -> bool:
    return isinstance(value, datetime.date)


def _is_range(value: Any) -> bool:
    is_pair = (list_of(_is_number)(value) or list_of(_is_date)(value)) and len(value) == 2
    return is_pair and _amount(value[0]) <= _amount(value[1])
