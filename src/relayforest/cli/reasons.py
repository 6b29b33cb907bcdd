"""The columns that `predict --explain` adds: the features that moved each prediction most."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from relayforest.cli.messages import say
from relayforest.forest.explain import Explainer
from relayforest.forest.forest import Forest
from relayforest.forest.reading import kinds_to_read, options_to_read
from relayforest.io.file import open_table
from relayforest.tables.options import ReadOptions
from relayforest.threads import Workers
from relayforest.trees.route import Binned


def read_explainer(
    forest: Forest, background: str, reading: ReadOptions, workers: Workers, site: str | None
) -> Explainer:
    rules, site = forest.rules, forest.rules.site_of(background, site)
    with open_table(background, options_to_read(forest, reading, site)) as table:
        features = table.read(kinds=rules.kinds_to_read(kinds_to_read(forest), table.names, site))
    rows = forest.bin(rules.apply(features, site), workers, quiet=True)
    explainer = Explainer(forest, rows, workers=workers)
    say(f"In each row, `base` and the effects add up to the {explainer.scale} of the predicted class.")
    return explainer


def reason_columns(explainer: Explainer, rows: Binned, most: int, progress: Callable[..., None]) -> dict[str, Any]:
    forest = explainer.forest
    predicted = forest.decide(forest.predict(rows))
    effects = np.empty((rows.n_rows, len(rows.bins)))
    for part, block in explainer.blocks(rows):
        effects[part] = block[np.arange(len(block)), :, predicted[part]]
        progress(part.start + len(block), rows.n_rows, "Explaining")

    features = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :most]
    largest = np.take_along_axis(effects, features, axis=1)
    np.put_along_axis(effects, features, 0, axis=1)
    names = pl.Series([*forest.schema.names, None]).gather
    columns: dict[str, Any] = {"base": explainer.base[predicted]}
    for rank, (feature, effect) in enumerate(zip(features.T, largest.T, strict=True), 1):
        columns |= {f"reason_{rank}": names(np.where(effect == 0, -1, feature)), f"effect_{rank}": effect}
    return columns | {"effect_others": effects.sum(axis=1)}
