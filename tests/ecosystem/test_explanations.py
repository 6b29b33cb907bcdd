import io
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import shap
from command_line import error, run
from mixed_rows import calibrated, fitted, mixed_rows

from relayforest.errors import DataError, SettingsError
from relayforest.forest import explain

X, y = mixed_rows()


@pytest.fixture(scope="module")
def model():
    return fitted(X, y)


def assert_adds_up(model, rows, background):
    explanation = model.explain(rows, background, walks=7)
    assert np.abs(explanation.values).max() > 0.01
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict_proba(rows), rtol=0, atol=1e-12)
    return explanation


@pytest.mark.parametrize(
    "settings",
    [{}, {"vote": "count"}, {"class_weight": {0: 4}}, {"label_floor": 20}, {"oblique": 2, "selector": "gini"}],
    ids=str,
)
def test_effects_add_up_to_the_probabilities(settings):
    assert assert_adds_up(fitted(X, y, **settings), X[:40], X).scale == "probability"


def test_a_calibrated_models_effects_add_up_to_its_calibrated_probabilities(model, tmp_path):
    assert assert_adds_up(calibrated(model, tmp_path), X[:20], X[:3]).scale == "calibrated probability"


def test_effects_approach_the_shapley_values_of_the_definition(model):
    row, background = X[:1], X[1:9]

    @cache
    def worth(known):
        return model.predict_proba(background.assign(**{name: row[name][0] for name in known})).mean(axis=0)

    orders, exact = list(permutations(X.columns)), {name: np.zeros(3) for name in X.columns}
    for order in orders:
        for size, name in enumerate(order):
            exact[name] += (worth(frozenset(order[: size + 1])) - worth(frozenset(order[:size]))) / len(orders)
    explanation = model.explain(row, background, walks=1000)
    np.testing.assert_allclose(explanation.values[0], list(exact.values()), atol=0.01)
    np.testing.assert_allclose(explanation.base_values[0], worth(()))


def test_a_feature_that_cannot_matter_has_no_effect():
    rows = X.assign(constant=1.0)
    values = fitted(rows, y, exact=True).explain(rows[:5].assign(constant=9.0, ward="a"), rows.assign(ward="a")).values
    assert np.abs(values).max(axis=(0, 2)).nonzero()[0].tolist() == [0, 2, 3, 4]


def test_a_rows_effects_do_not_depend_on_the_other_rows(model, monkeypatch):
    together = model.explain(X[:9], X, walks=5).values
    monkeypatch.setattr(explain, "_BYTES_A_BLOCK", 300)
    np.testing.assert_array_equal(model.explain(X[3:8], X, walks=5).values, together[3:8])
    assert model.explain(X[:0], X, walks=5).values.shape == (0, 5, 3)


def test_a_sampled_background_keeps_its_mean_probability(model):
    np.testing.assert_allclose(model.explain(X[:1], X).base_values[0], model.predict_proba(X).mean(axis=0), atol=0.035)


def test_the_result_is_shaps_with_names_and_levels_in_words(model):
    rows = X.dropna(subset="ward", ignore_index=True)[:4]
    explanation = model.explain(rows[X.columns[::-1]], X, walks=2)
    assert isinstance(explanation, shap.Explanation)
    one = explanation[0, :, 2]
    assert list(one.feature_names) == list(X.columns)
    assert one.base_values + one.values.sum() == pytest.approx(model.predict_proba(rows)[0, 2])
    assert one.display_data[1] == rows.ward[0]
    assert pd.Timestamp(one.display_data[4]) == rows.day[0]


def test_what_cannot_be_explained_is_refused_by_name(model, monkeypatch):
    with pytest.raises(DataError, match="background has no rows"):
        model.explain(X, X[:0])
    with pytest.raises(DataError, match="background has no column 'ward'"):
        model.explain(X, X.drop(columns="ward"))
    with pytest.raises(SettingsError, match="walks"):
        model.explain(X, X, walks=0)
    monkeypatch.setattr(explain, "MAX_EXPLAINED_COLUMNS", 4)
    with pytest.raises(SettingsError, match="uses 5 columns"):
        model.explain(X, X)


@pytest.fixture
def files(model, tmp_path):
    model.save(tmp_path / "m.forest")
    X[:12].to_csv(tmp_path / "new.csv", index=False)
    X.assign(label=y).to_csv(tmp_path / "site.csv", index=False)
    return tmp_path


def explained(model_file, new, background, *options):
    result = run("predict", model_file, new, "--explain", "--background", background, *options)
    return pd.read_csv(io.StringIO(result.stdout)), result.stderr


def test_predict_names_the_largest_effects_on_the_predicted_class(model, files):
    table, said = explained(files / "m.forest", files / "new.csv", files / "site.csv", "--reasons", 2)
    assert "add up to the probability of the predicted class" in said
    assert list(table)[4:] == ["base", "reason_1", "effect_1", "reason_2", "effect_2", "effect_others"]
    for row, values in zip(table.itertuples(), model.explain(X[:12], X).values, strict=True):
        effects = sorted(zip(X.columns, values[:, row.prediction], strict=True), key=lambda pair: -abs(pair[1]))
        assert dict(effects[:2]) == pytest.approx({row.reason_1: row.effect_1, row.reason_2: row.effect_2})
        total = row.base + row.effect_1 + row.effect_2 + row.effect_others
        assert total == pytest.approx(getattr(row, f"p_{row.prediction}"))


def test_predict_says_that_the_scale_is_calibrated_and_names_no_feature_without_an_effect(model, files):
    calibrated(model, files)
    X[:1].assign(dose=9.0).to_csv(files / "new.csv", index=False)
    X[:1].assign(dose=-9.0).to_csv(files / "site.csv", index=False)
    table, said = explained(files / "calibrated.forest", files / "new.csv", files / "site.csv", "--reasons", 99)
    assert "calibrated probability" in said
    assert table.filter(like="reason_").loc[0].fillna("").tolist() == ["dose", "", "", "", ""]


def test_predict_needs_a_background_and_never_writes_over_it(files):
    command = "predict", files / "m.forest", files / "new.csv", "--explain"
    assert "holds no rows" in error(*command, status=2)
    assert "also an input" in error(*command, "--background", files / "site.csv", "-o", files / "site.csv")
