"""Reading a study file. docs/study.md gives its keys."""

import datetime
import difflib
import math
import os
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from relayforest.errors import SettingsError
from relayforest.io.spellings import level_text, tidy
from relayforest.limits import MAX_CLASSES, MAX_ROWS
from relayforest.protocol.folds import Design
from relayforest.protocol.study import Study
from relayforest.settings import is_whole
from relayforest.tables.names import match_names, text_of
from relayforest.tables.rules import ColumnRule, ColumnRules, SiteRule
from relayforest.tables.schema import MAX_NAMED_LEVELS
from relayforest.tables.table import Kind

_MOST_CHARACTERS = 16_000_000
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["number", "numeric"], "number"),
    **dict.fromkeys(["text", "category", "categorical"], "text"),
    "date": "date",
}
_STUDY_KEYS = "title label id features header floor masking epsilon delta validate columns sites"


def read_study(path: str | os.PathLike[str]) -> Study:
    """The study in a TOML file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise SettingsError(
                f"it is longer than the limit of {_MOST_CHARACTERS:,} characters. Is it the right file?"
            )
        if not (values := tomllib.loads(text.replace("\u00a0", " "))):
            raise SettingsError("it says nothing. Draft a study with `relayforest study init`.")
        return _study(_Section(values, "", _STUDY_KEYS))
    except UnicodeDecodeError:
        fault = "it is not UTF-8 text. Save it as UTF-8."
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        fault = f"it is not valid TOML: {error}. Texts go in straight double quotes."
    except SettingsError as error:
        fault = str(error)
    raise SettingsError(f"{os.fspath(path)}: {fault}")


class _Section:
    """A TOML table that may have these keys only."""

    def __init__(self, values: Mapping[str, Any], path: str, keys: str) -> None:
        self._values, self._path = values, path
        for key in values:
            if key not in keys.split():
                close = difflib.get_close_matches(key.lower(), keys.split(), 1)
                if close:
                    self.fail(key, f"is not a known key. Did you mean {close[0]!r}?")
                above = " The study's own keys go above the first [table]." * (key in _STUDY_KEYS.split())
                self.fail(key, f"is not a known key. Choose from {keys.replace(' ', ', ')}.{above}")

    def fail(self, key: str, fault: str) -> NoReturn:
        raise SettingsError(f"{self._path}{key} {fault}")

    def get(self, key: str, allowed: Callable[[Any], object], wording: str, default: Any = None) -> Any:
        if key in self._values and not allowed(self._values[key]):
            self.fail(key, f"must be {wording}.")
        return self._values.get(key, default)

    def text(self, key: str) -> str | None:
        return (text := self.get(key, _is_name, "a text in quotes")) and tidy(text)

    def names(self, key: str) -> tuple[str, ...]:
        names = self.get(
            key, lambda value: value and _list_of(_is_name)(value), 'a list of names, such as ["age", "sex"]', ()
        )
        return self.distinct(key, map(tidy, names))

    def distinct(self, key: str, names: Iterable[str]) -> tuple[str, ...]:
        counts = Counter(names)
        if repeated := [name for name, count in counts.items() if count > 1]:
            self.fail(key, f"has {repeated[0]!r} twice.")
        return tuple(counts)

    def sections(self, key: str, keys: str) -> dict[str, "_Section"]:
        tables = self.get(key, _table_of(lambda value: isinstance(value, dict)), f"made of [{key}.NAME] tables", {})
        return {tidy(name): _Section(values, f"{key}.{name}.", keys) for name, values in tables.items()}


def _study(top: _Section) -> Study:
    study = Study(
        rules=_rules(top),
        title=top.text("title"),
        id=top.text("id"),
        floor=top.get("floor", lambda value: is_whole(value, 1, MAX_ROWS), "a whole number from 1"),
        masking=top.get("masking", lambda value: isinstance(value, bool), "true or false"),
        epsilon=top.get("epsilon", lambda value: _is_number(value) and 0 < value < math.inf, "a number above 0"),
        delta=top.get("delta", lambda value: _is_number(value) and 0 < value < 1, "a number between 0 and 1"),
        validate=Design.parse(design) if (design := top.text("validate")) else None,
    )
    if study.id is not None and study.id in (study.rules.label, *study.rules.columns, *(study.rules.features or ())):
        top.fail("id", "names the label or a feature. A column of IDs is neither.")
    if study.epsilon is None and study.delta is not None:
        top.fail("delta", "needs epsilon.")
    if study.epsilon is not None and (study.floor or study.validate or study.masking is False):
        top.fail("epsilon", "goes with no floor, no validate and no masking = false: noise takes the floor's place.")
    return study


def _rules(top: _Section) -> ColumnRules:
    label, features, header = top.text("label"), top.names("features") or None, top.names("header")
    if features and set(features) <= set(header):  # so that an array's columns have one order, whichever names them
        features = tuple(filter(set(features).__contains__, header))
    sections = top.sections("columns", "type levels map missing range")
    columns = {name: _column(section, name == label) for name, section in sections.items()}
    if label in (features or ()):
        top.fail("features", f"has the label, {label!r}. Take it out.")
    for name in columns:
        if label and name != label and match_names([name], [label])[0] == 0:
            top.fail(f"columns.{name}", f"must be spelt as the label is: {label!r}.")
        if label and features and name not in (label, *features):
            top.fail(f"columns.{name}", "is neither the label nor among the features. Check its spelling.")
    sites = {name: _site(section) for name, section in top.sections("sites", "rename header").items()}
    return ColumnRules(label, columns, features, header, sites)


def _site(section: _Section) -> SiteRule:
    rename = section.get("rename", _table_of(_is_name), 'like { cholesterol = "chol" }', {})
    return SiteRule(section.names("header"), {tidy(old): tidy(new) for old, new in rename.items()})


def _column(section: _Section, is_label: bool) -> ColumnRule:
    kind = _KINDS.get(section.get("type", lambda value: _is_name(value) and value in _KINDS, "number, text or date"))
    levels = section.distinct("levels", map(_text, section.get("levels", _list_of(_is_cell), "a list of values", ())))
    mapped = section.get("map", _table_of(_is_cell), 'like { "0" = "no", "1.5" = "yes" }', {})
    missing = section.get("missing", _list_of(lambda value: _is_cell(value) or _is_date(value)), "a list of values", [])
    bounds = section.get("range", _is_range, "two numbers or two dates, the lower one first: [50, 700]")

    codes = dict(zip(section.distinct("map", map(_text, mapped)), map(_text, mapped.values()), strict=True))
    has_dates = any(map(_is_date, [*missing, *(bounds or ())]))
    kind = kind or ("date" if has_dates else "number" if bounds else "text" if levels or codes or is_label else None)
    if kind == "text":
        levels = levels or tuple(dict.fromkeys(codes.values()))
        if unlisted := [code for code in codes.values() if code not in levels]:
            section.fail("map", f"leads to {unlisted[0]!r}, which is not among the levels.")
    if is_label and kind != "text":
        section.fail("range" if bounds else "type", "does not fit the label, whose values are classes. Use levels.")
    if (bounds and kind == "text") or (levels and kind != "text"):
        section.fail("range" if kind == "text" else "levels", f"does not fit a column of the type {kind}.")
    if (kind == "date" or has_dates) and (
        kind != "date" or codes or not all(map(_is_date, [*missing, *(bounds or ())]))
    ):
        section.fail(
            "type", "is date only with no map, and with dates such as 2020-01-31, unquoted, in range and missing."
        )
    if len(levels) > (most := MAX_CLASSES if is_label else MAX_NAMED_LEVELS):
        section.fail("levels", f"has more than {most:,} values, which is the limit.")
    limits = bounds and (_amount(bounds[0]), _amount(bounds[1]))
    return ColumnRule(kind, tuple(map(_text, missing)), codes, levels, limits)


def _text(value: Any) -> str:
    """As a cell with this value is read."""
    return level_text(value, decimal_comma=False) if isinstance(value, str) else text_of(_amount(value))


def _amount(value: Any) -> float:
    if not _is_date(value):
        return float(value)
    moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_number(value: Any) -> bool:
    return is_whole(value, -(2**63), 2**63) or (isinstance(value, float) and value == value)


def _is_cell(value: Any) -> bool:
    return _is_name(value) or _is_number(value)


def _is_date(value: Any) -> bool:
    return isinstance(value, datetime.date)


def _is_range(value: Any) -> bool:
    is_pair = (_list_of(_is_number)(value) or _list_of(_is_date)(value)) and len(value) == 2
    return is_pair and _amount(value[0]) <= _amount(value[1])


def _list_of(allowed: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(allowed, value))


def _table_of(allowed: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(allowed, value.values()))
