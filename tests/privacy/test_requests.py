"""Each request of a job with noise, as sent and as a coordinator might bend it, on two tables one person apart."""

import dataclasses
from functools import cache

import msgspec
import numpy as np
import pytest
from guarded_sites import patients
from hypothesis import given, settings
from hypothesis import strategies as st

from relayforest.data.frames import as_column, as_table
from relayforest.data.rows import Rows, by_site, scaled_weights
from relayforest.data.table import Levels, Numbers
from relayforest.errors import RelayForestError
from relayforest.outcomes.survival.labels import Times
from relayforest.outcomes.survival.model import Survival
from relayforest.privacy.accounting import Budget
from relayforest.protocol.jobs.disclosure import disclosures
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.pool import PooledSum
from relayforest.protocol.row_sums import Noise, Paid, RowSum
from relayforest.protocol.schema.paid_names import SelectNames
from relayforest.protocol.site import Site
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.training.choosing import ChooseSplits
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.regression.formula import strata
from relayforest.protocol.training.regression.formula.levels import LevelNoise
from relayforest.protocol.training.regression.formula.sums import SumFormula
from relayforest.protocol.training.regression.sums import SumGradient
from relayforest.protocol.training.sums import SumByBin, SumByLeaf, Summarise, SumVariances
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import RequestReader, RequestWriter
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice", "ignore::RuntimeWarning")

FORMULA = "rcs(age, 3) + log(dose) * ward"
OUTCOMES = "two classes", "three classes", "number", "survival"
OUTCOMES += tuple(f"{outcome}, formula" for outcome in OUTCOMES if "three" not in outcome)
TERMS = JobTerms(("a", "b", "c"), Budget(8.0, 1e-6))


def rows_of(outcome, n_rows, seed):
    (X, y), chance = patients(n_rows, seed), np.random.default_rng(seed)
    X["unused"] = np.nan
    odd = np.arange(n_rows) >= n_rows - 6 * seed
    X.loc[odd, ["age", "dose", "ward"]] = 1e200, -5.0, "isolation"
    X.loc[n_rows - 1, "unused"] = 1.0
    amounts = np.where(odd, 1e100, chance.exponential(np.where(y == "ill", 1, 3)))
    times = np.where(amounts < 0.5, 0.5, amounts)  # a pile
    labels = {
        "two classes": lambda: as_column(np.where(odd & (np.arange(n_rows) % 2 == 0), "rare", y), "y"),
        "three classes": lambda: as_column(np.where(X.age > 70, "old", y), "y"),
        "number": lambda: Numbers(amounts),
        "survival": lambda: Times(times, Levels(chance.integers(3, size=n_rows, dtype=np.int32), ("0", "1", "2"))),
    }
    return Rows(as_table(X), labels[outcome.split(",")[0]]())


@cache
def site_rows(outcome):
    """The last people have one, two and three odd rows. One who is never removed has the largest weight."""
    rows, chance = rows_of(outcome, 200, 1), np.random.default_rng(1)
    people = np.concatenate([np.arange(117), chance.integers(117, size=77), [117, 118, 118, 119, 119, 119]])
    weights, _ = scaled_weights(np.append(1, chance.uniform(0.7, 1, 199)))
    return rows._replace(weights=weights, ids=Levels(people.astype(np.int32), tuple(f"p{n:03}" for n in range(120))))


@cache
def messages(outcome):
    """Each noisy sum or choice of a simulated job, and each part of one, as a message that builds on no other."""
    kept = []

    def watch(requests, replies):
        request = next(iter(requests.values()))
        request = request.counts if isinstance(request, PooledSum) else request
        if request.own_basis() == "noisy" and not isinstance(request, SelectNames):
            parts = request.parts if isinstance(request, SumsAtOnce) else ()
            kept.extend(RequestWriter().write(one) for one in (request, *parts))

    parts = by_site(rows_of(outcome, 3000, 0), Levels(np.arange(3000, dtype=np.int32) % 3, TERMS.sites))
    public = PublicSchema(outcome="classes" if "classes" in outcome else outcome.split(",")[0])
    own = {"n_estimators": 0, "formula": FORMULA, "incomplete": "drop"} if "formula" in outcome else {"n_estimators": 6}
    train(parts, Settings(random_state=0, **own), public, watch=watch)
    return kept


def read(message):
    return RequestReader("a", ALLOWED).read(message)


def terms_for(outcome):
    return dataclasses.replace(TERMS, formula=FORMULA, drops_incomplete=True) if "formula" in outcome else TERMS


def site_without(outcome, person=-1):
    rows, terms = site_rows(outcome), terms_for(outcome)
    return Site("a", rows.take(np.flatnonzero(rows.ids.codes != person)), Policy(), b"secret", terms=terms)


def before_noise(request, site):
    """In deviations of the noise."""
    if isinstance(request, ChooseSplits):
        return request.utilities(site) / request.noise.sigma
    return request.vector(site, request.noise.sigma * 1e-9, 0.0) * 1e-9


def assert_within_charge(message, outcome, people):
    request, site = read(message), site_without(outcome)
    whole = before_noise(request, site)
    assert np.isfinite(whole).all()
    assert site.allowance.spent.max() <= TERMS.rho * (1 + 1e-9)
    for person in people:
        change = whole - before_noise(request, site_without(outcome, person))
        if isinstance(request, ChooseSplits):  # the cost of the exponential mechanism follows from the range
            change = np.ptp(change, axis=1) / 2
        assert np.linalg.norm(change) <= np.sqrt(2 * site.allowance.spent[person]) + 1e-4, type(request).__name__


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_person_changes_each_release_by_no_more_than_was_charged(outcome):
    for message in messages(outcome):
        assert_within_charge(message, outcome, [5, 60, 117, 118, 119])


def test_those_jobs_ask_every_noisy_request_that_a_default_job_can():
    asked = {type(read(message)).__name__ for outcome in OUTCOMES for message in messages(outcome)}
    possible = disclosures(TERMS) + disclosures(terms_for("formula"))
    assert asked | {"SelectNames"} == {one.request for one in possible if one.basis == "noisy"}
    assert {kind for kind in ALLOWED if kind.basis == "noisy" and not issubclass(kind, RowSum | Paid)} == set()


def test_the_charge_is_not_far_more_than_the_change():
    """Or else the test above could not fail."""
    request, site = read(messages("number")[0]), site_without("number")
    change = before_noise(request, site) - before_noise(request, site_without("number", 117))
    assert np.linalg.norm(change) > 0.85 * np.sqrt(2 * site.allowance.spent[117])


EXTREMES = [0.0, 1e-40, 1e-25, 2e-9, 1e-4, 1.0, 9e5, 9e11, 1e300, -1.0, -9e5]


def bent(value, data):
    """The same, but for one number, array, flag or type somewhere inside it."""
    if isinstance(value, Batch):
        if data.draw(st.booleans()):
            return dataclasses.replace(value, schema=bent(value.schema, data))
        return dataclasses.replace(value, updates=[*value.updates[:-1], bent(value.updates[-1], data)])
    if isinstance(value, msgspec.Struct):
        name = data.draw(st.sampled_from([name for name in value.__struct_fields__ if name != "held_out"]))
        return msgspec.structs.replace(value, **{name: bent(getattr(value, name), data)})
    if isinstance(value, tuple) and value:
        at = data.draw(st.integers(0, len(value) - 1))
        items = [*value[:at], bent(value[at], data), *value[at + 1 :]]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, np.ndarray) and value.size and value.dtype.kind == "f":
        value = value.copy()
        value[..., data.draw(st.sampled_from([slice(None), 0, -1]))] = data.draw(st.sampled_from(EXTREMES))
        return value
    if isinstance(value, float):
        return data.draw(st.sampled_from(EXTREMES))
    if isinstance(value, str):
        return data.draw(st.sampled_from(["text", "number", "date", "rare", "isolation", "unused"]))
    return not value if isinstance(value, bool) else value


def fate(message, site):
    try:
        site.answer(read(message))
    except RelayForestError as error:
        return str(error)
    return "answered"


@settings(max_examples=250, deadline=None, derandomize=True)
@given(st.sampled_from(OUTCOMES), st.data())
def test_a_bent_request_costs_what_is_charged_and_is_refused_whoever_is_in_the_table(outcome, data):
    request = read(data.draw(st.sampled_from(messages(outcome))))
    for _ in range(data.draw(st.integers(1, 4))):
        request = bent(request, data)
    message = RequestWriter().write(request)
    fates = {fate(message, site_without(outcome, person)) for person in (-1, 119)}
    assert len(fates) == 1
    if fates == {"answered"}:
        assert_within_charge(message, outcome, [5, 119])


def test_a_schema_with_the_wrong_type_does_not_tell_whether_a_column_is_empty():
    rows = site_rows("number")
    for n_filled in 0, 1:
        column = Levels(np.int32([0] * n_filled + [-1] * (200 - n_filled)), ("old",))
        table = dataclasses.replace(rows.features, stored=rows.features.stored | {"age": column})
        site = Site("a", rows._replace(features=table), Policy(), b"", terms=TERMS)
        assert fate(messages("number")[-1], site) == "answered"


def last(kind, outcome):
    return next(request for request in map(read, reversed(messages(outcome))) if isinstance(request, kind))


@pytest.mark.parametrize("kind", [SumByLeaf, SumVariances])
def test_terms_that_are_too_small_to_square_are_not_free(kind):
    request = msgspec.structs.replace(last(kind, "number"), clip=1e-25)
    for deviation in 1e-30, 2e-9:
        message = RequestWriter().write(msgspec.structs.replace(request, noise=Noise(deviation)))
        if fate(message, site_without("number")) == "answered":
            assert_within_charge(message, "number", [5])
        else:
            assert deviation < 1e-9


def test_a_whitening_that_cancels_a_row_in_float32_does_not_hide_it():
    request = last(SumGradient, "two classes")
    levels = np.flatnonzero(request.of.design.features == request.batch.schema.names.index("ward"))
    whitening = np.zeros_like(request.of.whitening)
    whitening[levels] = 9e3 + np.arange(len(levels))[:, None] * 3e-4  # the levels' terms add up to about 0
    bent = msgspec.structs.replace(request, of=msgspec.structs.replace(request.of, whitening=whitening))
    assert_within_charge(RequestWriter().write(bent), "two classes", [5, 60])


def test_ranges_that_would_count_a_row_twice_in_one_cell_are_refused():
    request = next(one for one in map(read, messages("number")) if isinstance(one, SumByBin))
    message = RequestWriter().write(msgspec.structs.replace(request, starts=request.starts[:1]))
    assert "spans two columns" in fate(message, site_without("number"))


def test_a_huge_hazard_does_not_hide_the_small_ones_from_the_charge():
    request = last(Summarise, "survival")
    assert len(request.batch.updates[-1].outcome.jumps)  # so the other tests have a pile in them
    outcome = Survival(np.append(np.arange(1, 8) * 1e-3, 1e300), np.array([[1e-9] * 6 + [1e-3, 9e5]] * 2))
    batch = dataclasses.replace(request.batch, updates=[Update(outcome, np.array([15.0, 15.0, 0.0, 0.0]))])
    assert_within_charge(RequestWriter().write(msgspec.structs.replace(request, batch=batch)), "survival", [5, 60])


@pytest.mark.parametrize("outcome", ["two classes, formula", "survival, formula"])
def test_a_stratums_own_sums_are_paid_for_too(outcome, monkeypatch):
    """Both releases together: the site's own sums, and its answer given what those have told it."""
    request, text = last(SumFormula, outcome), FORMULA + " + strata(site)"
    point = msgspec.structs.replace(request.point, design=msgspec.structs.replace(request.point.design, text=text))
    request = msgspec.structs.replace(request, point=point, own_noise=LevelNoise(3.0, 9.0))
    own_sums, add_noise = [], strata.add_noise_and_round

    def spy(exact, step, sigma, drawn):
        """Each later site gets the noisy sums that the first one got."""
        own_sums.append((exact / sigma, add_noise(exact, step, sigma, drawn)))
        return own_sums[(len(own_sums) - 1) % 3][1]

    def released(site):
        answer = before_noise(request, site)
        return np.concatenate([answer, *(exact for exact, _ in own_sums[-3:])])

    monkeypatch.setattr(strata, "add_noise_and_round", spy)
    whole = released(site := site_without(outcome))
    for person in 5, 60, 118:
        change = whole - released(site_without(outcome, person))
        assert np.linalg.norm(change) <= np.sqrt(2 * site.allowance.spent[person]) + 1e-4
    assert np.linalg.norm(whole[request.size() :]) > 0.1


def test_a_name_that_one_person_has_is_not_selected_however_many_rows_that_is():
    terms, rows = TERMS, site_rows("number")
    ids = Levels(np.where(rows.features["ward"].positions_in(["east"]) == 0, 0, rows.ids.codes), rows.ids.names)
    for deviation in 0.01, 0.75, 5.0:
        named = set()
        for _ in range(30):
            site = Site("a", rows._replace(ids=ids), Policy(1), b"", terms=terms)
            named.update(*site.answer(SelectNames(("ward",), 1, Noise(deviation))).names)
        assert "east" not in named
        assert ("west" in named) == (deviation > 0.01)  # nobody can pay for that little noise
