"""A forest's effects as a shap Explanation, which shap's plots and summaries take."""

import numpy as np

from relayforest.data.table import Levels, Table
from relayforest.errors import MissingExtraError
from relayforest.export.coding import coded_rows
from relayforest.forest.explain import Explainer
from relayforest.forest.forest import Forest
from relayforest.threads import Workers

try:
    import shap
except ImportError:
    raise MissingExtraError("explain") from None


def explanation(
    forest: Forest, rows: Table | np.ndarray, background: Table | np.ndarray, walks: int, workers: Workers
) -> shap.Explanation:
    explainer = Explainer(forest, forest.bin(background, workers, quiet=True), walks, workers)
    coded = coded_rows(forest, rows)
    effects, base = explainer.effects(forest.bin(rows, workers, quiet=True)), np.tile(explainer.base, (len(coded), 1))
    has_classes = forest.kind.predicts_classes
    result = shap.Explanation(
        effects if has_classes else effects[:, :, 0],
        base_values=base if has_classes else base[:, 0],
        data=np.where(np.isinf(coded), np.nan, coded),  # the plots need finite numbers
        display_data=_as_read(forest, forest.prepared(rows)) if isinstance(rows, Table) else None,
        feature_names=list(forest.schema.names),
        output_names=list(forest.schema.classes) if has_classes else None,
    )
    result.scale = explainer.scale
    return result


def _as_read(forest: Forest, rows: Table) -> np.ndarray:
    """The rows with their levels and dates in words, for the plots."""
    cells = np.empty((len(forest.schema.names), rows.n_rows), object)
    for shown, name in zip(cells, rows.find(forest.schema.names), strict=True):
        column = rows[name]
        if isinstance(column, Levels):
            shown[:] = np.array([*column.names, np.nan], object)[column.codes]
        elif column.kind == "date":
            shown[:] = np.datetime_as_string(column.values.astype("datetime64[s]"), unit="auto")
        else:
            shown[:] = column.values
    return cells.T
