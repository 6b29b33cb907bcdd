"""A small model file cannot ask for much memory, however it was put together."""

import tracemalloc

import numpy as np
import pytest
from command_line import run

from relayforest.data.schema import Feature, Schema
from relayforest.forest.file import write_forest
from relayforest.forest.forest import Forest
from relayforest.forest.splits import StoredSplits
from relayforest.forest.votes import Votes
from relayforest.settings import Settings
from relayforest.trees.nodes import MISSING_LEFT, SUBSET, Trees

DOSE = Feature("x0", "number", np.array([0.5]))
MODELS = {
    "every leaf shares the root's 1,000 votes": (DOSE, 1000, 50_000),
    "every split takes every other level": (Feature("x0", "text", levels=tuple(map(str, range(254)))), 2, 50_000),
}


def crafted(feature, n_classes, n_splits):
    """One balanced tree, whose root alone has votes."""
    schema = Schema((feature,), tuple(f"c{i}" for i in range(n_classes)))
    nodes, is_text = np.arange(n_splits), schema.is_text[0]
    kinds = np.full(n_splits, SUBSET if is_text else MISSING_LEFT)
    payloads = np.full((n_splits * is_text, schema.subset_words), 0x55555555, np.int32)
    splits = StoredSplits(np.array([n_splits]), nodes, 0 * nodes, kinds, np.ones_like(nodes), payloads)
    trees = Trees.from_splits(splits.checked(schema, 0))
    votes = Votes.of_cells(trees, n_classes, np.arange(n_classes), np.ones(n_classes))
    return Forest(schema, trees, votes, np.ones(n_classes), 1, Settings())


@pytest.mark.parametrize("name", MODELS)
def test_commands_take_little_memory_and_export_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_forest(crafted(*MODELS[name]), "m.forest")
    (tmp_path / "rows.csv").write_text("x0\n1\n")
    tracemalloc.start()
    try:
        run("describe", "m.forest")
        run("predict", "m.forest", "rows.csv", "--explain", "--background", "rows.csv")
        assert "nodes and votes" in run("export", "m.forest", "-o", "m.onnx", status=1).stderr
        assert tracemalloc.get_traced_memory()[1] < 250e6
    finally:
        tracemalloc.stop()
