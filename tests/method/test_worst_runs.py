"""Single runs on awkward but ordinary tables, at the default number of trees. `benchmarks/worst_runs.py` makes many."""

import warnings

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from made_up_outcomes import ESTIMATORS
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from relayforest.errors import Notice
from relayforest.metrics.concordance import concordance
from relayforest.report.effects import coefficient_plot

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
N_NEW, SEEDS = 8000, range(3)


def happens(random, signal, rarity):
    return random.random(len(signal)) < expit(signal - rarity)


def followed(random, time):
    end = np.minimum(random.uniform(0, 5000, len(time)), 700)
    return pd.DataFrame({"time": np.minimum(time, end), "event": time <= end})


def waited(random, signal, typical):
    return random.exponential(typical * np.exp(-signal / 2))


def at_visits(random, signal):
    return followed(random, np.ceil(waited(random, signal, 500) / 175) * 175)


def on_day_0(random, signal):
    return followed(random, np.ceil(waited(random, signal, 800)) * ~happens(random, signal, 3))


FAMILIES = {  # the kind of outcome, the rows, and the outcomes for a signal
    "25 events": ("classes", 3000, lambda random, signal: happens(random, signal, 6)),
    "25 without the event": ("classes", 3000, lambda random, signal: ~happens(random, signal, 6)),
    "costs": ("number", 6000, lambda random, signal: happens(random, signal, 3) * random.gamma(2, 400, len(signal))),
    "counts": ("number", 3000, lambda random, signal: random.poisson(np.exp(signal / 2 - 2)) * 1.0),
    "a ceiling": ("number", 2000, lambda random, signal: np.minimum(random.normal(1.2 + signal / 10, 0.1), 1)),
    "near a million": ("number", 400, lambda random, signal: random.normal(1e6 + signal)),
    "near 1e-30": ("number", 1000, lambda random, signal: random.normal(signal) * 1e-30),
    "near 1e30": ("number", 1000, lambda random, signal: random.normal(9 + signal) * 1e30),
    "30 deaths": ("survival", 2000, lambda random, signal: followed(random, waited(random, signal, 60_000))),
    "visits": ("survival", 2000, at_visits),
    "day 0": ("survival", 2000, on_day_0),
}


def drawn(family, seed):
    """The training rows come first."""
    (kind, n_rows, outcomes), random = FAMILIES[family], np.random.default_rng(seed)
    X = random.normal(size=(n_rows + N_NEW, 5))
    signal = X[:, :3] @ [1.2, -0.9, 0.6]
    return kind, n_rows, X, signal, outcomes(random, signal)


def fitted(kind, X, y, seed, **settings):
    return ESTIMATORS[kind](random_state=seed, n_jobs=1, **settings).fit(X, y, sites=np.arange(len(X)) % 4)


def is_weak(kind, model, X, signal, y):
    """Against the true signal, or for a number against the best straight line in it."""
    if kind == "number":
        standard = (y - y.mean()) / y.std()
        return (
            r2_score(standard, (model.predict(X) - y.mean()) / y.std()) < np.corrcoef(signal, standard)[0, 1] ** 2 / 2
        )
    if kind == "classes":
        best = abs(roc_auc_score(y, signal) - 0.5) + 0.5
        return roc_auc_score(y, model.predict_proba(X)[:, 1]) < best - 0.15
    time, event = y["time"].to_numpy(), y["event"].to_numpy()
    return concordance(time, event, model.predict(X)) < concordance(time, event, signal) - 0.15


def is_off(kind, model, X, y):
    """By over three standard errors."""
    if kind == "survival":
        times = [1, 175, 350, 600]
        observed = 1 - KaplanMeierFitter().fit(y["time"], y["event"]).predict(times).to_numpy()
        predicted = 1 - model.predict_survival(X, times).mean(axis=0)
        deviation = np.sqrt((observed * (1 - observed)).clip(10 / len(X)))
    else:
        predicted = (model.predict(X) if kind == "number" else model.predict_proba(X)[:, 1]).mean()
        observed, deviation = y.mean(), y.std()
    return np.any(abs(predicted - observed) > 3 * deviation / len(X) ** 0.5)


@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
def test_hardly_any_run_is_weak_or_off_and_no_family_mostly_is(exact):
    """The bounds leave room for chance, so they hold for other seeds too."""
    bad = dict.fromkeys(FAMILIES, 0)
    for family in FAMILIES:
        for seed in SEEDS:
            kind, n, X, signal, y = drawn(family, seed)
            model = fitted(kind, X[:n], y[:n], seed, exact=exact)
            bad[family] += bool(is_weak(kind, model, X[n:], signal[n:], y[n:]) or is_off(kind, model, X[:n], y[:n]))
    assert max(bad.values()) <= 1, bad
    assert sum(bad.values()) <= 3, bad


@pytest.mark.parametrize(
    "shape", [lambda x: x * 1e-30, lambda x: x * 1e30, lambda x: x - 1e9], ids=["tiny", "huge", "far"]
)
def test_a_column_is_not_lost_for_its_size(shape):
    X = np.random.default_rng(0).normal(size=(4000, 4))
    y, X = X[:, 0] > 0.3, np.column_stack([shape(X[:, 0]), X[:, 1:]])
    assert fitted("classes", X[:2000], y[:2000], 0).score(X[2000:], y[2000:]) > 0.93


@pytest.mark.parametrize("share", [0, 0.002, 0.02, 0.2])
@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
def test_a_column_that_is_mostly_0_has_an_odds_ratio_that_can_be_read(exact, share):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        X = random.gamma(2, 3, (800, 6)) * (random.random((800, 6)) < share)
        X[:, 0] = random.normal(size=800)
        forest = fitted("classes", X, happens(random, X[:, 0], 0), seed, exact=exact, n_estimators=1).forest_
        drawing = coefficient_plot(forest)[0]
        assert "e-" not in "".join(part.split("<")[0] for part in drawing.split(", per ")[1:])
        assert not any(
            len(word.strip("()")) > 8 for word in drawing.striptags().split() if word.strip("()")[:1].isdigit()
        )


def test_a_rare_level_that_holds_many_events_does_not_throw_the_regression_off():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.normal(size=60_000), "state": random.choice(["alert", "out"], 60_000, p=[0.985, 0.015])}
    )
    y = happens(random, 0.5 * X["x"] + 3 * (X["state"] == "out"), 4)
    found = {one.feature: one.estimate for one in fitted("classes", X, y, 0, n_estimators=1).forest_.coefficients}
    assert found == pytest.approx({"x": 0.5, "state": 3}, rel=0.25)


def notices(kind, X, y, seed=0, **settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fitted(kind, X, y, seed, **settings)
    return model, [str(one.message) for one in caught if one.category is Notice and "rests on" in str(one.message)]


@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
@pytest.mark.parametrize("family", ["25 events", "counts", "30 deaths"])
def test_a_model_that_is_not_shown_to_beat_a_constant_says_so_however_many_rows_it_has(family, exact):
    said = []
    for seed in SEEDS:
        kind, n, X, _, y = drawn(family, seed)
        model, texts = notices(kind, X[-n:], y[:n], seed, exact=exact)
        said += [text for text in texts if "not shown to predict better than a constant" in text]
        assert model.forest_.is_unproven == any("not shown" in text for text in texts)
    assert len(said) >= 2
    assert all(("exact=True" in text) != exact and ("events" in text) == (kind != "number") for text in said)


@pytest.mark.parametrize(("n_rows", "interacts"), [(400, False), (4000, True)])
def test_a_model_that_predicts_well_gets_no_notice_whichever_stage_does_it(n_rows, interacts):
    X = np.random.default_rng(0).normal(size=(n_rows, 6))
    assert notices("classes", X, X[:, 0] * X[:, 1] > 0 if interacts else X[:, 0] + X[:, 1] > 0)[1] == []


def test_there_is_a_notice_where_noise_hides_much_of_what_could_be_explained():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 40))
    (text,) = notices("classes", X, happens(random, X[:, :20].sum(axis=1) / 2, 0), epsilon=1)[1]
    assert "exact=True" in text
