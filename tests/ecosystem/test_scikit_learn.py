import pickle
import re
from ast import literal_eval
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from mixed_rows import fitted, mixed_rows
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival, load
from relayforest.errors import DataError, SettingsError
from relayforest.forest.file import fingerprint

X, y = mixed_rows()
SITES = np.array(["north", "south", "east", "west"])[np.arange(len(y)) % 4]
RANDOM = np.random.default_rng(0)
STAY = y + RANDOM.normal(0, 0.5, len(y))
TIMES = np.rec.fromarrays([RANDOM.random(len(y)) < 0.8, RANDOM.exponential(4.0**-y)], names="event,time")
OTHERS = pytest.mark.parametrize(
    ("kind", "outcome", "least"), [(RelayForestRegressor, STAY, 0.2), (RelayForestSurvival, TIMES, 0.6)]
)
pytestmark = pytest.mark.filterwarnings("ignore:The noise that protects")


def small():
    return RelayForestClassifier(10, random_state=0, n_jobs=1)


@parametrize_with_checks(
    [small(), RelayForestRegressor(10, random_state=0, n_jobs=1)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "as in scikit-learn's forest, weights change the bootstrap"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "estimator_cloneable",
        "estimator_repr",
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "do_not_raise_errors_in_init_or_set_params",
        "estimators_unfitted",
        "valid_tag_types",
    ],
)
def test_scikit_learns_checks_that_need_no_outcome_hold_for_survival(name):
    getattr(estimator_checks, f"check_{name}")("RelayForestSurvival", RelayForestSurvival())


@pytest.fixture(params=[True, False], ids=["routing", "no routing"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def test_sites_reach_every_fold(routing):
    groups = {"params": {"sites": SITES, "groups": SITES}} if routing else {"params": {"sites": SITES}, "groups": SITES}
    folds = cross_validate(small(), X, y, cv=LeaveOneGroupOut(), return_estimator=True, **groups)
    assert [model.n_sites_ for model in folds["estimator"]] == [3, 3, 3, 3]
    assert cross_val_score(small(), X, y, cv=LeaveOneGroupOut(), **groups).tolist() == folds["test_score"].tolist()


def test_sites_go_through_a_search_over_a_pipeline(routing):
    pipeline = make_pipeline(FunctionTransformer(), small())
    search = GridSearchCV(pipeline, {"relayforestclassifier__max_depth": np.array([1, 8])}, cv=2, scoring="roc_auc_ovr")
    search.fit(X, y, **{"sites" if routing else "relayforestclassifier__sites": SITES})
    alone = clone(search.best_estimator_[-1]).fit(X, y, sites=SITES)
    assert alone.n_sites_ == 4
    assert fingerprint(search.best_estimator_[-1].forest_) == fingerprint(alone.forest_)


@OTHERS
def test_numbers_and_times_go_through_a_search_over_a_pipeline_and_a_pickle(routing, kind, outcome, least):
    model = kind(5, exact=True, random_state=0, n_jobs=1)
    search = GridSearchCV(Pipeline([("same", FunctionTransformer()), ("m", model)]), {"m__max_depth": [2, 5]}, cv=2)
    search.fit(X, outcome, **{"sites" if routing else "m__sites": SITES})
    assert search.best_score_ > least
    alone = clone(search.best_estimator_[-1]).fit(X, outcome, sites=SITES)
    assert alone.n_sites_ == 4
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), alone.predict(X))


def test_ids_and_a_frame_of_times_reach_every_fold(routing):
    model, params = RelayForestSurvival(3, random_state=0), {"sites": SITES, "ids": np.arange(len(y)) // 8}
    folds = cross_validate(model, X, pd.DataFrame(TIMES), cv=2, params=params, return_estimator=True)
    assert [one.forest_.record.rows for one in folds["estimator"]] == pytest.approx([100, 100], abs=40)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_is_the_dense_one(form):
    dense = RANDOM.poisson(0.2 + 0.5 * y[:, None], (len(y), 4)).astype(float)
    np.testing.assert_array_equal(
        fitted(form(dense), y).predict_proba(form(dense)), fitted(dense, y).predict_proba(dense)
    )


def test_a_class_weight_may_name_a_class_that_a_fold_lacks_but_a_misspelt_one_is_an_error():
    assert fitted(X[y < 2], y[y < 2], class_weight={0: 1, 1: 2, 2: 5}).forest_.class_scale.tolist() == [1, 2]
    with pytest.raises(SettingsError, match="'7', which is not a class"):
        fitted(X, y, class_weight={0: 1, 7: 2})


def test_sites_go_through_scikit_learns_calibration(routing):
    model = CalibratedClassifierCV(small(), cv=2).fit(X, y, sites=SITES)
    assert [one.estimator.n_sites_ for one in model.calibrated_classifiers_] == [4, 4]
    assert model.score(*mixed_rows(seed=1)) > 0.45


def test_a_clone_of_a_loaded_model_trains_the_same_forest(tmp_path):
    model = fitted(X, y, class_weight={0: 2}, exact=True, random_state=None)
    model.save(tmp_path / "m.forest")
    again = clone(load(tmp_path / "m.forest")).fit(X, y, sites=np.arange(len(y)) % 3)
    assert fingerprint(again.forest_) == fingerprint(model.forest_)


def test_a_clone_of_a_loaded_private_model_is_no_seeded_trial(tmp_path):
    fitted(X, y, random_state=None).save(tmp_path / "m.forest")
    assert not clone(load(tmp_path / "m.forest")).fit(X, y, sites=SITES).forest_.record.seeded_trial


def test_a_pickle_is_the_model_file_and_little_more_whatever_was_done_with_it(tmp_path):
    model = fitted(X, y)
    fresh, expected = pickle.dumps(model), model.predict_proba(X)
    model.save(tmp_path / "m.forest")
    assert pickle.dumps(model) == fresh
    assert len(fresh) < (tmp_path / "m.forest").stat().st_size + 2000
    np.testing.assert_array_equal(pickle.loads(fresh).predict_proba(X), expected)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.Table.from_pandas, lambda X: pl.from_pandas(X).lazy(), pd.DataFrame.convert_dtypes],
    ids=["polars", "arrow", "lazy", "nullable"],
)
def test_every_kind_of_frame_gives_the_same_model_and_predictions(convert):
    frame = X.assign(grade=X.grade.astype(str))
    model, other = fitted(frame, y), fitted(convert(frame), y)
    assert fingerprint(other.forest_) == fingerprint(model.forest_)
    assert other.feature_names_in_.tolist() == list(X.columns)
    np.testing.assert_array_equal(model.predict_proba(convert(frame[X.columns[::-1]])), model.predict_proba(frame))


def test_columns_go_by_position_where_one_side_has_no_names():
    model = fitted(X, y)
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        np.testing.assert_array_equal(model.predict_proba(X.to_numpy()), model.predict_proba(X))
    with pytest.raises(DataError, match="X has 4 features"):
        model.predict(X.to_numpy()[:, 1:])
    assert not hasattr(model.fit(X.to_numpy(), y), "feature_names_in_")
    with pytest.warns(UserWarning, match="X has feature names, but RelayForestClassifier was fitted without"):
        model.predict(X)


def test_rows_that_share_a_leaf_in_apply_share_its_probabilities():
    model = fitted(X, y, n_estimators=1, max_depth=3, vote="pooled")
    leaves = pd.DataFrame(model.predict_proba(X)).groupby(model.apply(X)[:, 0])
    assert 4 <= leaves.ngroups <= 8
    assert (leaves.nunique() == 1).all(axis=None)
    assert fitted(X, y).apply(X[:7]).shape == (7, 10)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_class_with_no_vote_has_the_log_probability_minus_infinity():
    model = fitted(X, y, class_weight={0: 0})
    assert np.isneginf(model.predict_log_proba(X)[:, 0]).all()
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("apply", [X]), ("onnx_input", [X]), ("explain", [X, X]), ("save", ["unused"]), ("export", ["unused"])],
)
def test_an_untrained_model_says_so(method, arguments):
    with pytest.raises(NotFittedError):
        getattr(small(), method)(*arguments)


def test_the_manual_has_every_setting_with_its_default():
    manual = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
    listed = {name: literal_eval(default) for name, default in re.findall(r"(?m)^\| `(\w+)`\*? \| `(.+?)` \|", manual)}
    assert listed == RelayForestClassifier().get_params()
