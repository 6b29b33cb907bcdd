import numpy as np
import polars as pl
import pytest
from command_line import error, run, summary

from relayforest.data.table import Levels, Numbers
from relayforest.estimators.inputs import training_set
from relayforest.research.leaks import READERS, Seen, paired_tests

N_ROWS = 600


def outcomes(kind, n_rows=N_ROWS):
    random = np.random.default_rng(0)
    if kind == "survival":
        return pl.DataFrame({"time": random.exponential(size=n_rows), "event": random.integers(3, size=n_rows)})
    return random.normal(size=n_rows) if kind == "number" else random.integers(3, size=n_rows)


def readings(kind, fit, ids=None, repeats=None):
    """Of a stand-in for training, on a table whose one column is each row's number."""
    data = training_set(np.arange(N_ROWS)[:, None], outcomes(kind), np.arange(N_ROWS) // 200, kind=kind)
    data = data._replace(rows=data.rows._replace(ids=ids))
    return {
        one.reader: one for one in paired_tests(data.by_site(), data.given.kind, fit, np.random.default_rng(1), repeats)
    }


def remembered(parts, in_leaves):
    """A model that predicts each training row's own outcome, or else one that gives each a leaf among its like."""
    labels = next(iter(parts.values())).labels
    predictions, leaves = np.zeros((N_ROWS, 3 if isinstance(labels, Levels) else 1)), np.zeros((1, N_ROWS), int)
    for rows in parts.values():
        at, own = rows.features["x0"].values.astype(int), rows.labels
        if isinstance(own, Levels):
            predictions[at], leaves[0, at] = np.eye(3)[own.codes], 1 + own.codes
        else:
            values = own.values if isinstance(own, Numbers) else (own.event.positions_in(["0"]) < 0) - 2 / 3 * own.time
            predictions[at, 0], leaves[0, at] = values, 1 + (values > 0)
    return Seen(predictions * (not in_leaves), leaves * in_leaves)


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
@pytest.mark.parametrize("source", ["predictions", "leaves"])
def test_each_reader_finds_a_model_that_remembers_its_way_and_no_other(kind, source):
    found = readings(kind, lambda parts, shown, seed: remembered(parts, source == "leaves"))
    assert next(iter(found)).endswith(source)
    for reader, reading in found.items():
        assert reading.right.low > 0.7 if reader.endswith(source) else reading.right.value == 0.5


def test_a_model_that_ignores_its_rows_is_read_by_chance_and_a_person_is_one_guess():
    def at_random(parts, shown, seed):
        random = np.random.default_rng(seed)
        return Seen(random.random((N_ROWS, 3)), random.integers(9, size=(2, N_ROWS)))

    ids = Levels(np.arange(N_ROWS, dtype=np.int32) // 2, tuple(map(str, range(N_ROWS // 2))))
    for one in readings("classes", at_random, ids, 5).values():
        assert one.people == 150
        assert one.right.value < 0.68  # the standard error is 0.04
        assert 0.5 <= one.right.low <= max(0.5, one.right.value - 0.09)  # 300 guesses would give 0.07


@pytest.mark.parametrize("outcome", ["--label y", "--target y", "--time time --event event"])
def test_the_command_rehearses_one_table_in_both_modes(tmp_path, outcome):
    kind = {"--label": "classes", "--target": "number", "--time": "survival"}[outcome.split()[0]]
    table, y = pl.DataFrame(np.random.default_rng(2).normal(size=(N_ROWS, 6))), outcomes(kind)
    table.hstack(y if kind == "survival" else pl.DataFrame({"y": y})).write_csv(path := tmp_path / "ours.csv")
    options = path, *outcome.split(), "--trees", 20, "--seed", 0, "--repeats", 2
    exact, default = summary("audit", *options, "--exact"), summary("audit", *options)
    assert (exact["exact"], default["exact"], default["sites"]) == (True, False, 4)
    assert sorted(line["reader"] for line in exact["readings"]) == sorted(READERS)
    assert exact["worst"]["right"]["value"] == max(line["right"]["value"] for line in exact["readings"])
    assert exact["worst"]["right"]["low"] > 0.5
    assert default["worst"]["right"]["value"] < exact["worst"]["right"]["value"]


def test_the_worst_reading_comes_first_and_mistakes_are_named(wards):
    options = "--label", "ill", "--trees", 5, "--seed", 0, "--repeats", 1
    assert run("audit", "a.csv", "b.csv", *options, "--preset", "classic").stdout.startswith("Worst reading: ")
    assert "have sites already" in error("audit", "a.csv", "b.csv", *options, "--sites", 3)
    pl.read_csv("a.csv").head(20).write_csv("few.csv")
    assert "at least 30 people" in error("audit", "few.csv", *options)
