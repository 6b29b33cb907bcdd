"""Faults that users of other forests have met, and tables that cannot be trained on."""

import numpy as np
import pandas as pd
import pytest
from watched_run import noisy_table

from relayforest import RelayForestClassifier
from relayforest.errors import DataError, Notice
from relayforest.estimators.inputs import training_set
from relayforest.forest.file import fingerprint
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.federation import Federation
from relayforest.protocol.policy import JobTerms
from relayforest.runtime.local import carry, train
from relayforest.runtime.simulation import simulated_sites
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD

X, Y = noisy_table(300, 3)
SITES = np.array(["north", "east", "west"])[np.arange(300) % 3]
EXACT = Settings(8, exact=True, random_state=0)


def fitted(X=X, y=Y, sites=SITES, **settings):
    return RelayForestClassifier(8, exact=True, random_state=0, **settings).fit(X, y, sites=sites)


def from_frames(frames, labels=None):
    """Each site has a table of its own, and names its own classes."""
    labels = labels or {site: np.arange(len(frame)) % 2 for site, frame in frames.items()}
    rows = {site: training_set(frame, labels[site]).rows for site, frame in frames.items()}
    parts = {site: one.take(np.arange(len(frames[site])), f"site {site!r}") for site, one in rows.items()}
    return train(parts, EXACT, PublicSchema())


def test_sites_with_different_classes_give_one_column_for_each():
    low, high = pd.DataFrame({"x": np.repeat([0, 1], 20)}), pd.DataFrame({"x": np.repeat([2, 1], 20)})
    forest = from_frames({"a": low, "b": high}, {"a": np.repeat([2, 10], 20), "b": np.repeat([33, 10], 20)})
    assert forest.schema.classes == ("2", "10", "33")
    assert list(forest.predict(np.array([[0], [1], [2]])).argmax(axis=1)) == [0, 1, 2]


def test_levels_and_columns_match_by_their_text_at_each_site_and_at_prediction():
    def recoded(frame):
        return frame.assign(ward=pd.Categorical(frame.ward, ["d", "c", "unused", "b", "a"])).iloc[:, ::-1]

    a, b = X[:150], X[150:]
    assert fingerprint(from_frames({"a": a, "b": recoded(b)})) == fingerprint(from_frames({"a": a, "b": b}))
    model = fitted()
    np.testing.assert_array_equal(model.predict_proba(recoded(X).assign(extra=1)), model.predict_proba(X))
    with pytest.raises(DataError, match="no column 'gaps'"):
        model.predict(X.drop(columns="gaps"))


@pytest.mark.parametrize("odd", "abc")
def test_one_site_with_its_columns_in_another_order_does_not_change_the_model(odd):
    frames = {"a": X[:100], "b": X[100:200], "c": X[200:]}
    assert fingerprint(from_frames(frames | {odd: frames[odd].iloc[:, ::-1]})) == fingerprint(from_frames(frames))


def test_a_column_that_one_site_spells_in_another_way_is_an_error():
    with pytest.raises(DataError, match=r"has no column 'gaps?', but it has 'gaps?'"):
        from_frames({"a": X, "b": X.rename(columns={"gaps": "gap"}), "c": X})


def test_a_column_of_numbers_here_and_text_there_names_both_sites():
    with pytest.raises(DataError, match="'whole' holds text at site 'b' but numbers at site 'a'"):
        from_frames({"a": X, "b": X.assign(whole="secret")})


@pytest.mark.parametrize("column", ["skewed", "ward"])
def test_a_column_wholly_missing_at_one_site_is_used_by_the_others(column):
    y = (X.skewed > 0.7) if column == "skewed" else (X.ward == "a")
    frames = {"a": X, "b": X.assign(**{column: None}), "c": X}
    forest = from_frames(frames, dict.fromkeys(frames, y.to_numpy(int)))
    assert np.mean(forest.predict(training_set(X, y).rows.features).argmax(axis=1) == y) > 0.9


@pytest.mark.parametrize("n_rows", [0, 2])
def test_a_site_under_the_floor_is_left_out_with_a_notice(n_rows):
    parts = training_set(X, Y, SITES).by_site()
    with pytest.warns(Notice, match="Site 'tiny' has fewer rows"):
        forest = train(parts | {"tiny": parts["east"].take(np.arange(n_rows))}, EXACT, PublicSchema())
    assert forest.n_sites == 3
    assert fingerprint(forest) == fingerprint(train(parts, EXACT, PublicSchema()))


def test_a_level_first_seen_at_prediction_gives_one_notice_with_the_count():
    with pytest.warns(Notice, match="5 in 'ward'") as notices:
        assert len(fitted().predict(X[:5].assign(ward="new"))) == 5
    assert len(notices) == 1


@pytest.mark.parametrize("sites", [None, SITES])
def test_one_class_is_predicted_with_certainty(sites):
    assert fitted(y=["only"] * 300, sites=sites).predict_proba(X[:2]).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[:0], "y": Y[:0], "sites": None}, "0 sample"),
        ({"X": X[:6], "y": Y[:6], "sites": SITES[:6]}, "each site has fewer rows than the floor"),
        ({"y": np.where(np.arange(300) == 4, np.nan, Y)}, r"missing .* in 1 row.*, first in data row 5"),
        ({"X": X.assign(gaps=np.where(np.arange(300) == 5, -np.inf, 1))}, "'gaps' of site 'west' contains infinity"),
        ({"X": X.assign(gaps=np.inf), "sites": None}, "'gaps' of X contains infinity"),
        ({"X": np.zeros((3000, 1)), "y": np.arange(3000), "sites": None}, "3,000 different values"),
        ({"sites": [None, *SITES[1:]]}, "have no site"),
    ],
)
def test_what_cannot_be_trained_on_is_named(changes, message):
    with pytest.raises(DataError, match=message):
        fitted(**changes)


def test_a_site_does_not_name_labels_that_are_names():
    with pytest.raises(DataError, match="Most rows of site 'a' have a label of their own"):
        from_frames({"a": X[:60], "b": X[:60]}, dict.fromkeys("ab", np.array([f"name {i}" for i in range(60)])))


@pytest.mark.parametrize("sites", [None, SITES])
@pytest.mark.parametrize("preset", ["default", "classic", "forest-rc"])
def test_one_seed_gives_one_model_on_any_threads(preset, sites):
    def model(**options):
        return fingerprint(
            RelayForestClassifier.preset(preset, n_estimators=90, **options).fit(X, Y, sites=sites).forest_
        )

    assert model(random_state=0, n_jobs=1) == model(random_state=0, n_jobs=8) != model(random_state=1)


def test_neither_the_sites_order_nor_batches_nor_cached_positions_change_the_model(monkeypatch):
    data, settings = training_set(X, Y, SITES), Settings(8, vote="share", random_state=0)

    def model(order=sorted, batch_size=None):
        parts = {site: data.by_site()[site] for site in order(data.by_site())}
        federation = Federation(parts, terms=JobTerms.of(settings, parts, None, simulated=True))
        coordinator = Coordinator(federation, settings, data.given, batch_size=batch_size)
        return fingerprint(carry(coordinator.run(), simulated_sites(parts, 0, ONE_THREAD), ONE_THREAD))

    expected = fingerprint(fitted(vote="share").forest_)
    assert model() == model(order=reversed) == model(batch_size=3) == expected
    monkeypatch.setattr("relayforest.protocol.training.visits._KEPT_POSITIONS", 0)
    assert model() == expected


@pytest.mark.parametrize("sites", [None, SITES])
@pytest.mark.parametrize("preset", ["default", "classic", "forest-rc"])
@pytest.mark.parametrize("n_nearby", [9, 70, 300])
def test_growing_nodes_on_a_copy_of_their_rows_does_not_change_the_model(monkeypatch, n_nearby, preset, sites):
    model = RelayForestClassifier.preset(preset, n_estimators=8, exact=True, random_state=0)
    expected = fingerprint(model.fit(X, Y, sites=sites).forest_)
    monkeypatch.setattr("relayforest.trees.workspace._nearby_rows", lambda data, rules: n_nearby)
    assert fingerprint(model.fit(X, Y, sites=sites).forest_) == expected


def test_shifting_a_column_or_rescaling_it_leaves_a_central_forest_as_it_was():
    moved = X.assign(whole=X.whole + 1000, skewed=X.skewed * 8)
    np.testing.assert_array_equal(fitted(moved, sites=None).predict_proba(moved), fitted(sites=None).predict_proba(X))
