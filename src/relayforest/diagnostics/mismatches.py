"""Where a site's rows differ from the federation's, as a wrong code or unit would make them.

A site computes this from the finished model and its own rows, so it costs no round and no privacy. A finding must be
both large and beyond what chance and the model's noise explain.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from relayforest.data.pooling import pool
from relayforest.data.rows import Rows
from relayforest.data.schema import MISSING_BIN
from relayforest.diagnostics.shares import Sample, is_comparable, odd_columns, odd_outcome, site_critical_z
from relayforest.errors import listed, notice
from relayforest.forest.forest import Forest
from relayforest.trees.binned import Binned

QUICK, THOROUGH = 40_000, 5_000_000  # the table cells that are looked at, of all sites together
_MIN_ROWS = 60  # of a site, however wide its table
# The z-scores that the model's expected effect, and the site's opposite effect, must reach.
_Z_EXPECTED, _Z_OPPOSED = 1.0, 2.5
_MIN_SHARE = 0.02  # Rarer levels' effects are not looked at.
_LISTED = 3


class Mismatches(NamedTuple):
    """Each is a list of columns, or of phrases for the outcome."""

    reversed: Sequence[str] = ()
    outcome: Sequence[str] = ()
    effects: Sequence[str] = ()
    levels: Sequence[str] = ()
    scale: Sequence[str] = ()
    constant: Sequence[str] = ()
    empty: Sequence[str] = ()


_WORDING = Mismatches(
    reversed="The outcome runs against what the features predict, as if it were reversed",
    outcome="The outcome is unlike that of the other sites",
    effects="Strong effects run the other way than at the other sites",
    levels="Levels or codes have other shares than at the other sites, as if they were swapped or spelt otherwise",
    scale="Values are on another scale than at the other sites",
    constant="Columns that vary at other sites are constant",
    empty="Columns that other sites fill are empty",
)


def mismatches(forest: Forest, parts: Mapping[str, Rows], cells: int = QUICK) -> dict[str, Mismatches]:
    """For sites that trained this model, whose rows are under its rules already."""
    parts = {site: rows for site, rows in parts.items() if rows.features.n_rows}
    if not parts or not is_comparable(forest):
        return {}
    found = _mismatches(forest, parts, cells)
    if any(rows.weights is not None for rows in parts.values()) and any(map(any, found.values())):
        # Some of a model's shares are weighted and some are not, so a finding must hold either way.
        plain = _mismatches(forest, {site: rows._replace(weights=None) for site, rows in parts.items()}, cells)
        for site, own in found.items():
            both = Mismatches(*([name for name in a if name in b] for a, b in zip(own, plain[site], strict=True)))
            found[site] = both._replace(outcome=own.outcome if plain[site].outcome else [])
    return found


def _mismatches(forest: Forest, parts: Mapping[str, Rows], cells: int) -> dict[str, Mismatches]:
    schema, most = forest.schema, max(cells // (len(parts) * len(forest.schema.features)), _MIN_ROWS)
    taken = [_subsample(rows, most) for rows in parts.values()]
    pooled = pool(taken)
    binned = forest.bin(pooled.features.with_columns(schema.names), quiet=True)
    bounds = np.cumsum([0, *(rows.features.n_rows for rows in taken)]).tolist()
    samples = [
        Sample.of(forest, rows, binned.bins[:, start:end], some.weights)
        for rows, some, (start, end) in zip(parts.values(), taken, pairwise(bounds), strict=True)
    ]
    effects = _opposed_effects(forest, pooled, binned, bounds)
    found = {}
    odd = odd_columns(forest, samples)
    for (site, rows), sample, columns, opposed in zip(parts.items(), samples, odd, effects, strict=True):
        is_reversed = len(schema.names) in opposed
        found[site] = Mismatches(
            reversed=[schema.event or schema.label] * is_reversed,
            outcome=odd_outcome(forest, rows, sample),
            effects=[] if is_reversed else [schema.names[position] for position in opposed],
            **{kind: [schema.names[position] for position in positions] for kind, positions in columns.items()},
        )
    return found


def notice_mismatches(by_site: Mapping[str, Mismatches], most: int | None = _LISTED) -> None:
    """One notice, with a line for each kind, which lists `most` sites and names. The site "" is this one."""
    lines = []
    for kind, wording in _WORDING._asdict().items():
        places = [
            (listed(names, most and 1) if kind == "outcome" else listed(map(repr, names), most))
            + (f" at {site!r}" if site else "")
            for site, found in by_site.items()
            if (names := getattr(found, kind))
        ]
        if places:
            lines.append(f"\n  {wording}: {listed(places, most, '; ', ' site(s)')}.")
    if lines:
        who = "This site differs from the others" if "" in by_site else "The sites differ"
        text = f"{who}. If that comes from coding or units, state them in a study file, and train again."
        notice(text + "".join(lines))


def _subsample(rows: Rows, most: int) -> Rows:
    """At most `most` rows. Golden-ratio steps cover a sorted file evenly, and avoid any period in it."""
    n_rows = rows.features.n_rows
    return rows if n_rows <= most else rows.take((np.arange(most) * 0.6180339887498949 % 1 * n_rows).astype(np.int64))


def _opposed_effects(forest: Forest, rows: Rows, binned: Binned, bounds: list[int]) -> Iterator[list[int]]:
    """For each site, the features whose association with the outcome is opposite to what the regression predicts.

    One past the last feature stands for the regression as a whole.
    """
    if (linear := forest.linear_start()) is None:
        yield from ([] for _ in bounds[1:])
        return
    outcome, scores = linear.outcome, linear.scores(binned).astype(np.float32)
    target, width = outcome.target(rows.labels, forest.schema.classes), outcome.n_linear
    site_means = np.repeat(np.add.reduceat(scores, bounds[:-1]) / np.diff(bounds)[:, None], np.diff(bounds), axis=0)
    observed, unexplained = (
        outcome.residuals(one.astype(np.float32), target).values[:, :width] * target.known[:, None]
        for one in (site_means, scores)
    )
    features, terms, present = _terms(forest, binned.bins)
    if width == 1:
        features, terms = np.append(features, len(binned.bins)), np.vstack([terms, scores[:, :1].T])
        present = np.vstack([present, np.ones((1, binned.n_rows), bool)])
    # The model's own error, which noise adds to, may be as large as the site's.
    z_gap = site_critical_z(forest, len(terms) * width) + _Z_EXPECTED
    for start, end in pairwise(bounds):
        own, has = terms[:, start:end], present[:, start:end]
        own = (own - (own.sum(axis=1) / np.maximum(has.sum(axis=1), 1)).astype(np.float32)[:, None]) * has
        seen, expected = observed[start:end], observed[start:end] - unexplained[start:end]
        seen, squares = seen - seen.mean(axis=0), own**2
        # The larger of the robust and the model-based variance: either may be far too small for a rare level or event.
        error = np.sqrt(np.maximum(squares @ seen**2, squares.sum(axis=1)[:, None] * seen.var(axis=0))) + 1e-6
        z_expected = own @ expected / error
        z_against = -(own @ seen) / error * np.sign(z_expected)
        is_opposed = (abs(z_expected) > _Z_EXPECTED) & (z_against > _Z_OPPOSED) & (abs(z_expected) + z_against > z_gap)
        labels, z = rows.labels.take(np.arange(start, end)), site_critical_z(forest, 1) - _Z_EXPECTED
        whole = [len(binned.bins)] * outcome.is_reversed(scores[start:end], labels, forest.schema.classes, z)
        yield sorted({*features[is_opposed.any(axis=1)].tolist(), *whole})


def _terms(forest: Forest, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A term for each number (its bin) and each common level: the features, the values, and which are not missing."""
    schema = forest.schema
    levels = [
        (position, level)
        for position in np.flatnonzero(schema.is_text).tolist()
        for level in np.flatnonzero(schema.features[position].bin_shares() > _MIN_SHARE)
    ]
    texts, places = np.array(levels, np.int64).reshape(-1, 2).T
    features = np.concatenate([schema.numeric, texts])
    terms = np.vstack([bins[schema.numeric], bins[texts] == places[:, None]], dtype=np.float32)
    return features, terms, bins[features] != MISSING_BIN
