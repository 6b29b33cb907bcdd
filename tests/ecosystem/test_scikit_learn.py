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
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from relayforest import RelayForestClassifier, load
from relayforest.errors import DataError
from relayforest.forest.file import fingerprint

X, y = mixed_rows()
SITES = np.array(["north", "south", "east", "west"])[np.arange(len(y)) % 4]


def small():
    return RelayForestClassifier(10, random_state=0, n_jobs=1)


@parametrize_with_checks(
    [small()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "as in scikit-learn's forest, weights change the bootstrap"
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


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
    alone = small().set_params(max_depth=8).fit(X, y, sites=SITES)
    assert fingerprint(search.best_estimator_[-1].forest_) == fingerprint(alone.forest_)


def test_sites_go_through_scikit_learns_calibration(routing):
    model = CalibratedClassifierCV(small(), cv=2).fit(X, y, sites=SITES)
    assert [one.estimator.n_sites_ for one in model.calibrated_classifiers_] == [4, 4]
    assert model.score(*mixed_rows(seed=1)) > 0.5


def test_a_clone_of_a_loaded_model_trains_the_same_forest(tmp_path):
    model = fitted(X, y, class_weight={0: 2}, random_state=None)
    model.save(tmp_path / "m.forest")
    again = clone(load(tmp_path / "m.forest")).fit(X, y, sites=np.arange(len(y)) % 3)
    assert fingerprint(again.forest_) == fingerprint(model.forest_)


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
    np.testing.assert_array_equal(model.predict_proba(X.to_numpy()), model.predict_proba(X))
    with pytest.raises(DataError, match="X has 4 features"):
        model.predict(X.to_numpy()[:, 1:])
    assert not hasattr(model.fit(X.to_numpy(), y), "feature_names_in_")


def test_rows_that_share_a_leaf_in_apply_share_its_probabilities():
    model = fitted(X, y, n_estimators=1, max_depth=3)
    leaves = pd.DataFrame(model.predict_proba(X)).groupby(model.apply(X)[:, 0])
    assert 4 <= leaves.ngroups <= 8
    assert (leaves.nunique() == 1).all(axis=None)
    assert fitted(X, y).apply(X[:7]).shape == (7, 10)


@pytest.mark.filterwarnings("error")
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
