import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from watched_run import watched_run

from relayforest import RelayForestClassifier
from relayforest.data.binning import bin_rows, stack_numbers
from relayforest.data.frames import as_table
from relayforest.data.schema import Feature, Schema
from relayforest.protocol.schema.edges import CountCells
from relayforest.trees.grid import key_of_bits, values_of

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def keys_of(values):
    return key_of_bits(values.view(np.int64))


def agreed(values, n_sites):
    rows = np.arange(len(values))
    X, sites = np.reshape(values, (len(rows), -1)), rows // 2 % n_sites
    return watched_run(X, rows % 2, sites, n_estimators=1, max_depth=1, vote="pooled")


@given(arrays(np.float64, 20, elements=FINITE))
def test_keys_are_in_the_order_of_their_values(values):
    values = np.sort(values)
    assert list(np.diff(keys_of(values).astype(object)) > 0) == list(values[1:] > values[:-1])
    np.testing.assert_array_equal(values_of(keys_of(values)), values)


@given(arrays(np.float64, (36, 2), elements=FINITE | st.sampled_from([np.nan, 0, 1, -5])), st.sampled_from([1, 3]))
def test_any_values_get_valid_bins_which_a_plain_search_finds_too(values, n_sites):
    schema = agreed(values, n_sites).forest.schema
    schema.check()
    probes = np.concatenate([values.ravel(), *(feature.edges for feature in schema.features), [np.inf, -np.inf]])
    matrix = np.column_stack([probes, probes])
    expected = [np.where(np.isnan(probes), 0, 1 + np.searchsorted(one.edges, probes)) for one in schema.features]
    for rows in matrix, np.asfortranarray(matrix), as_table(matrix):
        np.testing.assert_array_equal(bin_rows(schema, rows).bins, expected)


@pytest.mark.parametrize("n_sites", [1, 4])
@pytest.mark.parametrize("shape", [lambda x: x, np.exp, lambda x: 1.7e9 + 1000 * x, lambda x: -1e-200 * x**2])
def test_bins_hold_about_equal_shares(shape, n_sites):
    bins = np.concatenate(list(agreed(shape(np.random.default_rng(0).normal(size=40_000)), n_sites).bins.values()), 1)
    counts = np.bincount(bins[0])[1:]
    assert len(counts) > 240
    assert counts.max() < 3 * counts.mean()


@pytest.mark.parametrize("n_sites", [1, 3])
@pytest.mark.parametrize("origin", [0, -20, 1.7e9, 2.0**30, -1e15])
def test_values_a_unit_apart_are_told_apart_however_far_from_zero(origin, n_sites):
    steps = np.tile(np.arange(40), 24)
    X, y = origin + steps[:, None].astype(float), steps >= 17
    model = RelayForestClassifier(10, exact=True, random_state=0).fit(X, y, sites=np.arange(960) // 40 % n_sites)
    assert model.score(X, y) == 1


def test_tiny_sites_still_get_fine_bins():
    values = np.random.default_rng(0).normal(50, 10, 60)
    bins = np.concatenate(list(agreed(values, 5).bins.values()), axis=1)
    assert len(np.unique(bins)) > 24


def test_no_rows_own_value_is_a_threshold_or_is_located_by_a_count():
    values = np.append(np.random.default_rng(0).normal(size=599), 123456.789)
    run = agreed(values, 3)
    edges = run.forest.schema.features[0].edges
    assert not np.isin(edges, values).any()
    assert edges.max() < 10_000
    for site, request, reply in run.of_kind(CountCells):
        keys, first = keys_of(values[np.arange(600) // 2 % 3 == int(site)]).astype(object), request.first_places()
        for place, count in zip(*reply, strict=True):
            cell = np.searchsorted(first, place, "right") - 1
            halving = int(place - first[cell])
            bits = int(request.cells.bits[cell]) - halving.bit_length() + 1
            low = int(request.cells.low[cell]) + ((halving - (1 << halving.bit_length() - 1)) << bits)
            assert 3 <= count <= np.count_nonzero((keys >= low) & (keys < low + (1 << bits)))


@pytest.mark.parametrize("n_sites", [1, 2])
def test_only_the_commonest_levels_that_meet_the_floor_are_named(n_sites):
    common, less = [f"c{i}" for i in range(254)], [f"l{i}" for i in range(30)]
    column = np.repeat([*common, *less, "rare"], [16] * 254 + [12] * 30 + [2]).astype(object)
    assert set(agreed(column, n_sites).forest.schema.features[0].levels) == set(common)


def test_a_site_uses_a_level_that_only_another_could_name():
    column = np.array(["x", "x", "y", "z", "x", "x", "x", "z", "y", "y", "y", "y"], dtype=object)[:, None]
    run = watched_run(column, np.arange(12) % 2, np.arange(12) >= 4, n_estimators=1, exact=True)
    assert run.forest.schema.features[0].levels == ("x", "y")
    assert list(run.bins["0"][0]) == [2, 2, 3, 1]


@given(
    st.lists(st.integers(0, 29), min_size=1, max_size=6),
    st.none() | st.lists(st.integers(0, 6)),
    st.sampled_from(["f8", "f4", ">f8", "i2", "u1", "?"]),
)
def test_columns_of_a_matrix_are_copied_alike_whichever_way_it_lies(columns, rows, dtype):
    matrix, names = (np.arange(7 * 30).reshape(7, 30) % 11).astype(dtype), [f"x{at}" for at in columns]
    for laid in matrix, np.asfortranarray(matrix):
        table = as_table(laid) if rows is None else as_table(laid).take(np.array(rows, np.int64))
        found = stack_numbers(table, names)
        np.testing.assert_array_equal(found, matrix[slice(None) if rows is None else rows][:, columns].T)
        assert found.dtype == np.float64
        assert not np.shares_memory(found, laid)


def test_every_one_of_the_most_bins_is_found():
    edges = np.arange(254.0) ** 3
    values = np.concatenate([edges, np.nextafter(edges, np.inf), [-np.inf, np.inf]])
    found = bin_rows(Schema((Feature("x", "number", edges),), ("a",)), values[:, None]).bins[0]
    np.testing.assert_array_equal(found, 1 + np.searchsorted(edges, values))
