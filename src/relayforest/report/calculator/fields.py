"""What `fields.js` needs to ask for each column, and the typical patient with whom a prediction is compared."""

import math
from typing import Any

import numpy as np

from relayforest.data.binning import level_bins
from relayforest.data.conventions import MISSING, Conventions
from relayforest.data.names import number_in
from relayforest.data.schema import FIRST_LEVEL_BIN, Feature
from relayforest.data.table import Levels
from relayforest.data.units import CURRENCIES, DAY, DURATIONS
from relayforest.errors import printable
from relayforest.forest.forest import Forest
from relayforest.forest.formula_design import usual_values
from relayforest.io.spellings import without_codes
from relayforest.study.column_rule import ColumnRule

_USUAL_SHARES = 0.025, 0.975  # of the rows, under each end of the usual range


def fields_of(forest: Forest, is_binned: np.ndarray) -> list[dict[str, Any]]:
    """`is_binned` tells for each feature whether its bins matter."""
    rules, fields = forest.rules.feature_rules, []
    in_formula = {one.feature for one in forest.equation.design.codings} if forest.equation else set()
    for position, feature in enumerate(forest.schema.features):
        rule = rules.get(feature.name, ColumnRule())
        own = _choice(feature, rule) if feature.kind == "text" else _amount(feature, rule, forest.trained.conventions)
        matters = bool(is_binned[position]) or position in in_formula
        if not matters:
            own |= {"typical": None, "usual": None}
        elif forest.missing_shares[position] > 0.5:
            own["typical"] = None
        fields.append({"name": printable(feature.name), "kind": feature.kind, "matters": matters, **own})
    return fields


def knows_shares(forest: Forest) -> bool:
    """Whether the model says how common each value was. A lone site's counted votes and some old files do not."""
    return all(one.reached.any() for one in forest.schema.features if len(one.levels) > 1 or len(one.edges))


def _choice(feature: Feature, rule: ColumnRule) -> dict[str, Any]:
    """The levels after a study's `map`, each with its bin. One that training withheld has that of unnamed levels."""
    levels = rule.levels or tuple(dict.fromkeys([*feature.levels, *filter(None, rule.map.values())]))
    bins = level_bins(feature, Levels(np.arange(len(levels), dtype=np.int32), levels)).tolist()
    options = []
    for level, own_bin in zip(levels, bins, strict=True):
        codes = [code for code, meaning in rule.map.items() if meaning == level != code]
        label = f"{level} (recorded as {' or '.join(codes)})" if codes else level
        options.append({"level": printable(level), "label": printable(label), "bin": own_bin})
    commonest = FIRST_LEVEL_BIN + int(feature.bin_shares()[FIRST_LEVEL_BIN:].argmax()) if feature.levels else None
    return {"options": options, "isOpen": not rule.levels, "typical": commonest}


def _amount(feature: Feature, rule: ColumnRule, conventions: Conventions) -> dict[str, Any]:
    """Of a number or a date. Values are as the model has them: in seconds, or as shares for per cents."""
    least, most = rule.range or (-math.inf, math.inf)
    unit, size = _unit(feature, conventions)
    typical, usual = None, None
    if len(feature.edges):
        reached = feature.bin_shares()[1:].cumsum()
        has_tails = len(feature.edges) > 1 and feature.reached.any()  # or else the usual range takes in every bin
        ends = reached.searchsorted(_USUAL_SHARES).tolist() if has_tails else (0, len(feature.edges))
        places = int(reached.searchsorted(0.5)), *ends
        typical, *usual = (min(max(_round_value(feature, at, size), least), most) for at in places)
    return {
        "unit": unit or printable(rule.unit or "") * (feature.kind == "number"),
        "size": size,
        "range": rule.range and [end if math.isfinite(end) else None for end in rule.range],
        "typical": typical,
        "usual": usual,
        **_codes(feature, rule, conventions),
    }


def _unit(feature: Feature, conventions: Conventions) -> tuple[str, float]:
    """The unit in which the training files wrote the column, and what one of it is to the model."""
    if written_in := conventions.meanings("type", feature.name).get("duration"):
        unit = min(written_in & DURATIONS.keys(), default="days")
        return unit, DURATIONS[unit]
    signs = conventions.meanings("unit", feature.name)
    if "duration" in signs:
        return "seconds", 1
    return ("%", 0.01) if "%" in signs else (min(signs.keys() & CURRENCIES, default=""), 1)


def _codes(feature: Feature, rule: ColumnRule, conventions: Conventions) -> dict[str, Any]:
    """The numbers and the words that stand for another number, or with None for a missing one."""
    words = conventions.meanings("word", feature.name) if feature.kind == "number" else {}
    of_all_sites = [word for word, meanings in words.items() if meanings == {MISSING}]
    spelt = np.array([number_in(word.replace(",", ".")) for word in of_all_sites], np.float64)
    recoded = {code: number_in(meaning) for code, meaning in rule.map.items()} | dict.fromkeys(rule.missing)
    numbers = dict.fromkeys([] if rule.reads_text else spelt[np.isnan(without_codes(spelt, of_all_sites))].tolist())
    numbers |= {number: meaning for code, meaning in recoded.items() if (number := number_in(code)) is not None}
    return {
        "codes": [[code, _finite(meaning)] for code, meaning in numbers.items() if math.isfinite(code)],
        "words": [[code, _finite(meaning)] for code, meaning in recoded.items() if _finite(number_in(code)) is None],
    }


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _round_value(feature: Feature, place: int, size: float) -> float:
    """A value in the bin with `place` edges under it, as round as a person would have recorded it."""
    low, high = np.concatenate([[-np.inf], feature.edges, [np.inf]])[place : place + 2].tolist()
    middle = float(usual_values(feature)[place])
    if feature.kind == "date":
        candidates = [round(middle / step, 0) * step for step in (DAY, 60, 1)]
    else:
        first = min(0, 1 - math.floor(math.log10(abs(middle / size) or 1)))  # whole, and with at most two digits
        candidates = [round(middle / size, decimals) * size for decimals in range(first, first + 20)]
        if low < 0 <= high and (place > 0 or middle <= 0):  # many columns pile up at 0
            candidates.insert(0, 0.0)
    return next((float(one) for one in candidates if low < one <= high), middle)
