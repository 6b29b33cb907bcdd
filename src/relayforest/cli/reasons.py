"""The columns that `predict --explain` adds: the features that moved each prediction most."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from relayforest.cli.messages import say
from relayforest.forest.explain import Explainer
from relayforest.forest.forest import Forest
from relayforest.io.file import Chunk
from relayforest.threads import Workers
from relayforest.trees.binned import Binned


def read_explainer(forest: Forest, background: Iterable[Chunk], workers: Workers) -> Explainer:
    rows = forest.bin_together((chunk.features for chunk in background), workers)
    explainer = Explainer(forest, rows, workers=workers)
    schema, explained = forest.schema, explainer.scale
    if forest.n_predictions > 1:
        explained += (
            " of the predicted class" if forest.positive is None else f" of {schema.classes[forest.positive]!r}"
        )
    say(f"In each row, `base` and the effects add up to the {explained}.")
    return explainer


def reason_columns(explainer: Explainer, rows: Binned, most: int, progress: Callable[..., None]) -> dict[str, Any]:
    forest, most = explainer.forest, min(most, len(rows.bins))
    if forest.n_predictions > 1 and forest.positive is None:
        outputs = forest.predict_classes(rows)
    else:
        outputs = np.full(rows.n_rows, forest.positive or 0)
    features, largest, others = np.zeros((rows.n_rows, most), int), np.zeros((rows.n_rows, most)), np.zeros(rows.n_rows)
    for part, block in explainer.blocks(rows):
        effects = block[np.arange(len(block)), :, outputs[part]]
        order = np.argsort(-np.abs(effects), axis=1, kind="stable")
        ranked, n_named = np.take_along_axis(effects, order, axis=1), min(most, effects.shape[1])
        features[part, :n_named], largest[part, :n_named] = explainer.features[order[:, :most]], ranked[:, :most]
        others[part] = ranked[:, most:].sum(axis=1)
        progress(part.start + len(block), rows.n_rows, "Explaining")

    names = pl.Series([*forest.schema.names, None]).gather
    columns: dict[str, Any] = {"base": explainer.base[outputs]}
    for rank, (feature, effect) in enumerate(zip(features.T, largest.T, strict=True), 1):
        columns |= {f"reason_{rank}": names(np.where(effect == 0, -1, feature)), f"effect_{rank}": effect}
    return columns | {"effect_others": others}
