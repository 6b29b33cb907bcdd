"""Small SVG charts. Each stands alone as a file, and goes into a page as it is."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike
from rich.cells import cell_len, chop_cells

from relayforest.report.page import render

COLOURS = ("#0b6aa2", "#d55e00", "#00876c", "#a8498c", "#b58500", "#56b4e9", "#3b3b3b")  # apart for colour-blind eyes
GREY = "#7b8794"
_LEFT, _TOP, _RIGHT_MARGIN, _AXIS_HEIGHT = 62, 12, 20, 43
_WIDTH_AND_BOTTOM, _SMALL_WIDTH_AND_BOTTOM = (420, 272), (270, 172)
_LINE_HEIGHT, _LETTER_WIDTH, _KEY_WIDTH, _MOST_LINES = 19, 7.5, 39, 3


@dataclass(frozen=True)
class Series:
    """`low` and `high` give a line a band, and points or bars whiskers. Values that cannot be drawn are left out."""

    name: str  # empty for none in the legend
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dashed", "points", "dots", "bars"] = "line"
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    colour: str | None = None


@dataclass(frozen=True)
class Axis:
    label: str
    limits: tuple[float, float] | None = None  # by default, those of the data
    log: bool = False
    percent: bool = False
    names: Sequence[str] = ()  # short names for the positions 0, 1, ...


def chart(title: str, series: Sequence[Series], x: Axis, y: Axis, small: bool = False) -> Markup:
    """The title is for screen readers and tooltips; it is not drawn. A small chart is one of many side by side."""
    width, bottom = _SMALL_WIDTH_AND_BOTTOM if small else _WIDTH_AND_BOTTOM
    right, n_ticks = width - _RIGHT_MARGIN, 4 if small else 6
    bars = [one for one in series if one.style == "bars"]
    heights = [values for one in series for values in (one.y, one.low, one.high) if values is not None]
    across = Scale(x, [one.x for one in series], _LEFT, right, n_ticks)
    up = Scale(y, [*heights, [0]] if bars else heights, bottom, _TOP, n_ticks)
    bar_width = 0.8 * (right - _LEFT) / max(1, len(x.names), *(np.size(one.x) for one in bars)) / max(len(bars), 1)
    marks, shift = [], -bar_width * (len(bars) + 1) / 2
    for position, one in enumerate(series):
        shift += bar_width * (one.style == "bars")
        ranges = [one.y, one.y] if one.low is None or one.high is None else [one.low, one.high]
        points = np.column_stack([across(one.x) + shift * (one.style == "bars"), *map(up, [one.y, *ranges])])
        points = points[np.isfinite(points[:, :2]).all(axis=1)]
        points = np.nan_to_num(points, nan=bottom, posinf=bottom, neginf=_TOP).round(1)
        marks.append(
            {"series": one, "colour": one.colour or COLOURS[position % len(COLOURS)], "points": points.tolist()}
        )
    legend, height = _place_legend([mark for mark in marks if mark["series"].name], width, bottom + _AXIS_HEIGHT)
    frame = {"width": width, "height": height, "left": _LEFT, "right": right, "top": _TOP, "bottom": bottom}
    base = bottom if y.log else float(np.clip(up(0), _TOP, bottom))
    return render(
        "chart.svg", title=title, marks=marks, legend=legend, x=across, y=up, bar=bar_width, base=base, **frame
    )


class Scale:
    """From an axis's values to positions in the drawing."""

    def __init__(self, axis: Axis, data: Sequence[ArrayLike], start: float, end: float, n_ticks: int) -> None:
        self.axis, self._start, self._end, self._n_ticks = axis, start, end, n_ticks
        limits = (-0.5, len(axis.names) - 0.5) if axis.names else axis.limits
        values = self._transformed(np.concatenate([[], *map(np.ravel, data)]) if limits is None else limits)
        values = values[np.isfinite(values)]
        self._low, self._high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        if limits is None or self._low == self._high:
            room = 0.04 * (self._high - self._low) or 0.5
            self._low, self._high = self._low - room * (self._low != 0 or self._high == 0), self._high + room

    def __call__(self, values: ArrayLike) -> np.ndarray:
        share = (self._transformed(values) - self._low) / (self._high - self._low)
        return self._start + share * (self._end - self._start)

    def ticks(self) -> list[tuple[float, str]]:
        if self.axis.names:
            return [(round(float(self(at)), 1), name) for at, name in enumerate(self.axis.names)]
        if not self.axis.log:
            values = _round_numbers(self._low, self._high, self._n_ticks)
        elif (decades := self._high - self._low) < 0.6:
            values = _round_numbers(10**self._low, 10**self._high, self._n_ticks)
        elif decades < 0.4 * self._n_ticks:
            steps = [1, 2, 5] if decades < 0.25 * self._n_ticks + 0.2 else [1, 3]
            values = np.outer(10.0 ** np.arange(math.floor(self._low), self._high + 1), steps).ravel()
        else:
            values = 10.0 ** np.arange(math.ceil(self._low), self._high + 1e-9, math.ceil(decades / self._n_ticks))
        places = self(values).round(1).tolist()
        edges = sorted([self._start, self._end])
        return [
            (at, f"{100 * value:zg}%" if self.axis.percent else f"{value:zg}" if abs(value) < 1e4 else f"{value:z,g}")
            for at, value in zip(places, values, strict=True)
            if edges[0] <= at <= edges[1]
        ]

    def _transformed(self, values: ArrayLike) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log10(np.asarray(values, float)) if self.axis.log else np.asarray(values, float)


def _round_numbers(low: float, high: float, most: int) -> np.ndarray:
    """Multiples of 1, 2 or 5 times a power of ten, which cover the range in at most this many steps."""
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= most)
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)


def _place_legend(marks: list[dict[str, Any]], width: int, top: int) -> tuple[list[tuple], int]:
    """Each entry's place, mark and lines of text, and where the last one ends."""
    placed, left, line = [], float(width), top
    texts = _legend_texts([mark["series"].name for mark in marks], int((width - _KEY_WIDTH) / _LETTER_WIDTH))
    for mark, lines in zip(marks, texts, strict=True):
        needed = width if len(lines) > 1 else _KEY_WIDTH + _LETTER_WIDTH * cell_len(lines[0])
        if left + needed > width:
            left, line = 14, line + _LINE_HEIGHT
        placed.append((left, line, mark, lines))
        left, line = left + needed, line + _LINE_HEIGHT * (len(lines) - 1)
    return placed, line + 10 * bool(placed)


def _legend_texts(names: list[str], letters: int) -> list[list[str]]:
    """Long names wrap. One of many lines loses its middle, and gets a number if it then reads like another."""
    texts = []
    for name in names:
        lines = [part for line in textwrap.wrap(name, letters) for part in chop_cells(line, letters)] or [name]
        texts.append(lines if len(lines) <= _MOST_LINES else [lines[0], "…", *lines[-2:]])
    times = Counter(map(tuple, texts))
    return [[*lines, f"({at})"] if times[tuple(lines)] > 1 else lines for at, lines in enumerate(texts, 1)]
