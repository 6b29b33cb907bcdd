"""What `model.js` needs to give a row its scores. The arrays are those of docs/model-file.md.

Splits and bins that change no prediction are left out, since they could still tell of the rows.
"""

import base64
import zlib
from typing import Any

import numpy as np
from msgspec import structs

from relayforest.errors import ExportError
from relayforest.forest.equation import LARGEST_SCORE, Equation
from relayforest.forest.explain import binned_features
from relayforest.forest.forest import Forest
from relayforest.forest.formula_design import FIRST_YEAR, YEAR
from relayforest.forest.splits import StoredSplits
from relayforest.formula import LARGEST_NUMBER
from relayforest.packing import narrow
from relayforest.trees.nodes import spans

MAX_FIELDS = 5_000
MAX_ENTRIES = 50_000_000  # nodes and votes, all of which a browser holds in memory


def check_size(forest: Forest) -> None:
    if (n_fields := len(forest.schema.features)) > MAX_FIELDS:
        raise ExportError(
            f"The model has {n_fields:,} columns, and a calculator may have {MAX_FIELDS:,}. Train on fewer columns."
        )
    if forest.has_fitted_votes:
        n_votes = forest.fitted_votes.leaves.steps.size + forest.fitted_votes.bins.steps.size
    else:
        n_votes = forest.counted_votes.values.size
    if (n_entries := int(forest.trees.first_nodes()[-1]) + n_votes) > MAX_ENTRIES:
        raise ExportError(
            f"The model has {n_entries:,} nodes and votes, and a calculator may have {MAX_ENTRIES:,}. "
            "Train fewer trees, or set max_depth."
        )


def needs_trees(forest: Forest) -> bool:
    return not forest.has_fitted_votes or bool(forest.fitted_votes.leaves.steps.any())


def needs_bins(forest: Forest) -> np.ndarray:
    """For each feature, whether the page must bin it."""
    return binned_features(forest, needs_trees(forest))


def scoring_of(forest: Forest, is_binned: np.ndarray) -> dict[str, Any]:
    """`is_binned` is what `needs_bins` gives."""
    schema, has_trees = forest.schema, needs_trees(forest)
    edges = [one.edges if needed else one.edges[:0] for one, needed in zip(schema.features, is_binned, strict=True)]
    n_edges = np.array(list(map(len, edges)))
    n_bins = np.where(schema.is_text, schema.n_bins, n_edges + 2)
    arrays = {"edges": np.concatenate(edges), "edgeCounts": narrow(n_edges)}
    if has_trees:
        splits = StoredSplits.of(forest.trees.splits())
        arrays |= structs.asdict(splits)
        if forest.settings.oblique:
            arrays["standard"] = schema.standard * is_binned[:, None]
    facts: dict[str, Any] = {"isText": schema.is_text.tolist(), "payloadWords": has_trees and splits.payloads.shape[1]}
    if forest.has_fitted_votes:
        votes = forest.fitted_votes
        arrays |= {"binCounts": narrow(n_bins), "bins": votes.bins.steps[spans(schema.first_bins[:-1], n_bins)]}
        arrays |= {"leaves": votes.leaves.steps} if has_trees else {}
        facts["fitted"] = {
            "intercepts": votes.intercepts.tolist(),
            "binUnit": votes.bins.unit,
            "leafUnit": votes.leaves.unit,
            "equation": votes.equation and _equation(votes.equation),
        }
    else:
        counts, classes, values = forest.counted_votes
        arrays |= {"voteCounts": narrow(counts), "voteClasses": narrow(classes), "voteValues": values}
        facts["nClasses"] = len(schema.classes)
    return facts | {"arrays": {name: _packed(array) for name, array in arrays.items()}}


def _equation(equation: Equation) -> dict[str, Any]:
    """Without its `inference`."""
    design = equation.design
    return {
        "variables": [
            structs.asdict(coding) | {"shift": variable.shift}
            for coding, variable in zip(design.codings, design.formula.variables, strict=True)
        ],
        "terms": design.terms,
        "coefficients": equation.coefficients.tolist(),
        "year": YEAR,
        "firstYear": FIRST_YEAR,
        "largestNumber": LARGEST_NUMBER,
        "largestScore": LARGEST_SCORE,
    }


def _packed(array: np.ndarray) -> dict[str, str]:
    little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return {"type": array.dtype.name, "deflated": base64.b64encode(zlib.compress(little_endian.tobytes())).decode()}
