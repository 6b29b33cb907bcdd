"""What the features do, from the model alone: partial dependence, and a formula's ratios."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from relayforest.data.schema import FIRST_LEVEL_BIN, Feature
from relayforest.digits import significant
from relayforest.forest.forest import Forest
from relayforest.forest.formula_design import usual_values
from relayforest.metrics.results import Estimate
from relayforest.outcomes.outputs import Outputs
from relayforest.report.charts import COLOURS, GREY, Series, chart
from relayforest.report.equation import WrittenEquation
from relayforest.report.intervals import Interval, interval_plot
from relayforest.report.scales import Axis
from relayforest.trees.binned import Binned

_MADE_UP_ROWS, _FEATURES_DRAWN, _POINTS, _LEVELS_DRAWN, _CLASSES_DRAWN = 200, 6, 20, 8, 3


class Effect(NamedTuple):
    feature: Feature
    bins: np.ndarray
    means: np.ndarray  # (bins, classes or 1): the mean prediction with the feature in each bin
    linear: np.ndarray | None = None  # the same of the regression


def effects_of(forest: Forest, features: Sequence[str]) -> list[Effect]:
    rows, effects = forest.typical_rows(_MADE_UP_ROWS), []
    linear = forest.linear_start() if forest.n_trees else None
    for position in map(forest.schema.names.index, features[:_FEATURES_DRAWN]):
        feature = forest.schema.features[position]
        if len(bins := _bins_drawn(feature)) > 1:
            tiled = np.tile(rows.bins, len(bins))
            tiled[position] = bins.repeat(rows.n_rows)
            varied = forest.rows_in(tiled)
            means = (_means(forest.outputs(), model, varied) for model in (forest, linear) if model)
            effects.append(Effect(feature, bins, *means))
    return effects


def effect_charts(forest: Forest, effects: Sequence[Effect]) -> dict[str, Markup]:
    """All on one scale, so that a weak feature looks weak."""
    if not effects:
        return {}
    shown = [_classes_drawn(forest, one) for one in effects]
    heights = np.concatenate([one.means[:, [*at]].ravel() for one, at in zip(effects, shown, strict=True)])
    room, is_risk = 0.08 * np.ptp(heights), forest.kind.predicts_risks
    limits = (0, min(1, heights.max() + room)) if is_risk else (heights.min() - room, heights.max() + room)
    y = Axis("Risk" if is_risk else "Prediction", limits, percent=is_risk)
    return {one.feature.name: _effect_chart(one, named, y) for one, named in zip(effects, shown, strict=True)}


def ratio_plot(equation: WrittenEquation) -> Markup:
    """A formula's estimates with their intervals. A plain number's is for a round step in it."""
    forest, is_ratio, intervals = equation.forest, equation.forest.kind.is_ratio, []
    numbers = {one.name: one for one in forest.schema.features if one.kind == "number"}
    for one in filter(equation.has_ratio, forest.coefficients):
        name, unit = equation.name_of(one), _unit(numbers[one.term]) if one.term in numbers else 1.0
        values = unit * np.array([one.estimate, one.low, one.high])
        estimate = Estimate(*(np.exp(values.clip(-700, 700)) if is_ratio else values).tolist())
        intervals.append(Interval(name + f", per {significant(unit)}" * (unit != 1), estimate))
    axis = Axis(forest.kind.ratio, log=is_ratio)
    return (
        interval_plot("Term", intervals, axis, ".2f" if is_ratio else ",.3g", int(is_ratio)) if intervals else Markup()
    )


def _bins_drawn(feature: Feature) -> np.ndarray:
    """The commonest levels, or bins from near one end of a number's values to near the other."""
    if feature.kind == "text":
        return FIRST_LEVEL_BIN + np.sort(
            np.argsort(-feature.bin_shares()[FIRST_LEVEL_BIN:], kind="stable")[:_LEVELS_DRAWN]
        )
    reached = feature.bin_shares()[1:].cumsum()
    return 1 + np.unique(reached.searchsorted(np.linspace(0.01, 0.99, _POINTS) * reached[-1]))


def _means(outputs: Outputs, model: Forest, rows: Binned) -> np.ndarray:
    effects = outputs.effect(model.predicted(rows))
    return effects.reshape(-1, _MADE_UP_ROWS, effects.shape[1]).mean(axis=1)


def _classes_drawn(forest: Forest, effect: Effect) -> dict[int, str]:
    """Columns of `means`, with their names in a legend. Of many classes, those that the feature moves most."""
    if effect.means.shape[1] <= 2:
        return {int(effect.means.shape[1] == 2 and forest.positive != 0): ""}
    return {at: forest.schema.classes[at] for at in np.argsort(-np.ptp(effect.means, axis=0))[:_CLASSES_DRAWN].tolist()}


def _effect_chart(effect: Effect, drawn: dict[int, str], y: Axis) -> Markup:
    feature = effect.feature
    if feature.kind == "text":
        intervals = [
            Interval(
                feature.levels[place - FIRST_LEVEL_BIN] + f": {name}" * bool(name), float(effect.means[at, column])
            )
            for column, name in drawn.items()
            for at, place in enumerate(effect.bins.tolist())
        ]
        return interval_plot("", intervals[: 2 * _LEVELS_DRAWN], y, ".1%" if y.percent else ",.4g")
    x = usual_values(feature)[effect.bins - 1]
    series = [
        Series(name, x, effect.means[:, at], colour=colour)
        for (at, name), colour in zip(drawn.items(), COLOURS, strict=False)
    ]
    if effect.linear is not None and len(drawn) == 1:
        series.insert(0, Series("", x, effect.linear[:, next(iter(drawn))], "dashed", colour=GREY))
    across = Axis("Date", dates=True) if feature.kind == "date" else Axis("Value")
    return chart(f"Effect of {feature.name}", series, across, y, small=True)


def _unit(feature: Feature) -> float:
    """A power of ten that fits twice into a number's usual values. That of a flag is 1."""
    usual = np.ptp(usual_values(feature)[_bins_drawn(feature) - 1]) / 2
    return 10.0 ** math.floor(math.log10(usual) + 1e-9) if usual and len(feature.edges) > 1 else 1.0
