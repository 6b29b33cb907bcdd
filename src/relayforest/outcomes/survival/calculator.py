"""What the calculator needs to go from scores to the risk of each cause by some times."""

from typing import Any

import numpy as np

from relayforest.data.units import DAYS_A_YEAR
from relayforest.digits import significant
from relayforest.errors import counted, printable
from relayforest.outcomes.calculator import Described
from relayforest.outcomes.survival.events import EVENTS
from relayforest.outcomes.survival.model import LARGEST_LOG_RATIO
from relayforest.outcomes.survival.outputs import SurvivalOutputs

_COMPETING = "The causes compete: each person counts for the one that comes first, so their risks add up."


def described(forest: Any, outputs: SurvivalOutputs) -> Described:
    outcome, schema, rules = outputs.outcome, outputs.schema, forest.rules
    asked, end = outputs.times if len(outputs.times) else rules.horizons or outcome.horizons, outcome.times[-1]
    times = np.unique(np.minimum(asked, end))  # the model says nothing of later ones
    intervals, shares = outcome.places(times)
    words = rules.columns[schema.event].map if schema.event in rules.columns else {}
    column = schema.event or "event"
    is_no_name = rules.censored or column.casefold() == "event" or EVENTS.objection(column, ["0", "1"])  # as `alive`
    event = "the event" if is_no_name else f"“{column}”"
    data = {
        "event": printable(event),
        "causes": [printable(_cause_name(code, words)) for code in schema.classes],
        "times": [
            {"label": printable(_time_name(time, end, outcome.unit)), "interval": interval, "share": share}
            for time, interval, share in zip(times.tolist(), intervals.tolist(), shares.tolist(), strict=True)
        ],
        "hazards": outcome.hazards.T.tolist(),
        "spanOf": outcome.span_of.tolist(),
        "tilts": outcome.tilts.tolist(),
        "riskTilts": outcome.risk_tilts.tolist(),
        "riskWeights": outcome.risk_weights.tolist(),
        "largestLogRatio": LARGEST_LOG_RATIO,
    }
    start = f"“{rules.start}”" if rules.start else "the start of follow-up"
    unit = "" if outcome.unit else f", in the unit of the column “{schema.label}”"
    notes = [f"Times count from {start}{unit}.", *[_COMPETING] * (len(schema.classes) > 1)]
    return Described(f"Risk of {event} over time", notes, data)


def _cause_name(code: str, words: dict[str, str]) -> str:
    """By the words that a study maps to its code, if there are any."""
    own = [f"“{word}”" for word, meaning in words.items() if meaning == code and not word.isdigit()]
    return " or ".join(own) or f"cause {code}"


def _time_name(time: float, end: float, unit: str) -> str:
    amount = significant(time, 4 if time == end else 10)
    name = f"{amount} {unit.removesuffix('s') if time == 1 else unit}" if unit else f"time {amount}"
    if time == end:
        return f"{name} (the end of follow-up)"
    years = round(time / DAYS_A_YEAR)
    is_years = unit == "days" and years and abs(time / years - DAYS_A_YEAR) < 1
    return f"{name} ({counted(years, 'year')})" if is_years else name
