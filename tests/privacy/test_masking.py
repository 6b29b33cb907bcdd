"""Masks: what they compute, and what a site does when the coordinator does not follow the protocol."""

import dataclasses

import numpy as np
import pytest
from guarded_sites import AddAges, Leaves, dealt, guarded, patients, run_masked
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from relayforest.data.frames import as_table
from relayforest.errors import Notice, ProtocolError, Refusal, RelayForestError
from relayforest.privacy import cells, masks
from relayforest.privacy.accounting import Budget
from relayforest.protocol.federation import SumBlocked
from relayforest.protocol.masks import federation as masked_federation
from relayforest.protocol.masks.federation import MaskedFederation
from relayforest.protocol.masks.keys import Key, OfferKey
from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import Noise
from relayforest.runtime.local import carry, train
from relayforest.settings import Settings
from relayforest.threads import ONE_THREAD

X, Y = patients(3000)
EXACT = AddAges(noise=None, largest=3000.0, unit=0.01)
NOISY = AddAges(noise=Noise(2.0), largest=3000.0)


def parts_of(*sizes):
    rows, ends = dealt(X, Y, 1)[0]["a"], np.cumsum(sizes)
    return {name: rows.take(np.arange(end - size, end)) for name, size, end in zip("abcdef", sizes, ends, strict=False)}


def terms_for(parts, request=EXACT):
    return JobTerms(tuple(parts), request.noise and Budget(8.0, 1e-6), masked=True)


def keys_of(sites):
    return {name: site.answer(OfferKey()) for name, site in sites.items()}


def masked(keys, request=EXACT, among=None):
    return Masked(request, tuple(among or keys), 64, 0, request.size(), keys)


def total(sites, request, min_sites=None):
    federation = MaskedFederation(sites, min_sites, terms_for(sites, request))
    return carry(federation.real_total(request), sites, ONE_THREAD)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(3, 64), st.sampled_from([1, 7, 70_001]), st.booleans())
def test_adding_cells_adds_the_numbers(bits, n_cells, signed):
    most = (1 << min(bits, 62) - 1) // 3
    vectors = np.random.default_rng(bits).integers(-most * signed, most + 1, (3, n_cells))
    sent = [cells.to_bytes(vector.astype(cells.cell_type(bits)), bits) for vector in vectors]
    found = cells.values_of(sum(cells.from_bytes(data, n_cells, bits) for data in sent), bits, signed)
    assert (found == vectors.sum(axis=0)).all()
    assert len(sent[0]) == -(-n_cells * bits // 8)
    assert cells.checksum(found) == sum(map(cells.checksum, vectors))


@pytest.mark.parametrize("changes", [{}, {"vote": "pooled"}, {"vote": "count"}], ids=str)
def test_masks_change_no_exact_model_in_however_many_parts(changes, monkeypatch):
    monkeypatch.setattr(masked_federation, "MAX_REPLY_CELLS", 5000)
    (parts, public), chosen = dealt(X[:400], Y[:400], 3), {"n_estimators": 4, "exact": True} | changes
    simulated, table = train(parts, Settings(random_state=0, **chosen), public), as_table(X)
    assert (run_masked(parts, public, **chosen)[0].predict(table) == simulated.predict(table)).all()


def test_a_reply_looks_random_and_two_that_differ_in_anything_share_no_mask():
    sites = guarded(parts_of(100, 100, 100))
    first = masked(keys_of(sites), replace(EXACT, n_cells=500))
    words = [
        np.frombuffer(sites["a"].answer(request).content, np.uint64)
        for request in (
            first,
            replace(first, counts=replace(first.counts, unit=1e9)),
            replace(first, sites=("c", "b", "a")),
        )
    ]
    for difference in words[0], words[0] - words[1], words[0] - words[2]:
        assert 0.48 < np.unpackbits(difference.view(np.uint8)).mean() < 0.52


def test_masks_that_do_not_cancel_are_an_error():
    sites = guarded(parts_of(100, 100, 100))
    answer = sites["a"].answer
    other = replace(EXACT, unit=0.5)
    sites["a"].answer = lambda asked: answer(replace(asked, counts=other) if isinstance(asked, Masked) else asked)
    with pytest.raises(ProtocolError, match="give no total"):
        total(sites, EXACT)


def test_a_site_takes_no_key_that_is_made_up_changed_or_from_outside_the_job():
    parts = parts_of(100, 100, 100)
    made_up = Key(masks.public_key(bytes(range(32))), False)
    other_job = guarded(parts, dataclasses.replace(terms_for(parts), floor=5))["b"].answer(OfferKey())
    for change, why in [
        (lambda keys: {"b": made_up}, "not signed"),
        (lambda keys: {"b": replace(keys["b"], public=made_up.public)}, "not signed"),
        (lambda keys: {"b": replace(keys["b"], may_be_seen=True)}, "not signed"),
        (lambda keys: {"b": keys["c"]}, "not signed"),
        (lambda keys: {"b": other_job}, "another job"),
        (lambda keys: {f"x{number}": made_up for number in range(997)}, "one of the job's sites"),
    ]:
        keys = keys_of(sites := guarded(parts))
        with pytest.raises(Refusal, match=why):
            sites["a"].answer(masked(keys | change(keys)))


def test_a_site_has_one_key_for_the_whole_job():
    parts = parts_of(100, 100, 100)
    keys = keys_of(sites := guarded(parts))
    sites["a"].answer(masked(keys))
    with pytest.raises(Refusal, match="one of the job's sites"):
        sites["a"].answer(masked(keys | {"b": guarded(parts)["b"].answer(OfferKey())}))


@pytest.mark.parametrize("request_", [EXACT, NOISY], ids=["exact", "noisy"])
@pytest.mark.parametrize(("first", "second"), [("abcd", "abc"), ("abc", "abcd"), ("abc", "abd")])
def test_no_site_helps_to_subtract_one_total_from_another(first, second, request_):
    parts = parts_of(100, 100, 100, 100)
    keys = keys_of(sites := guarded(parts, terms_for(parts, request_)))
    sites["a"].answer(masked(keys, request_, first))
    with pytest.raises(Refusal, match="two sets of sites"):
        sites["a"].answer(masked(keys, request_, second))


def test_sites_that_consent_for_themselves_do_not_give_away_one_that_does_not():
    parts = parts_of(100, 100, 100)
    keys = keys_of(sites := guarded(parts, unmasked=True) | {"a": guarded(parts)["a"]})
    sites["b"].answer(masked(keys))
    with pytest.raises(Refusal, match="a sum without them"):
        sites["b"].answer(EXACT)
    with pytest.raises(Refusal, match="two sets of sites"):
        sites["b"].answer(masked(keys, among="bc"))


@pytest.mark.parametrize("request_", [EXACT, NOISY], ids=["exact", "noisy"])
@pytest.mark.parametrize("sizes", [(2994, 3, 3), (2600, 397, 3), (1500, 1500)], ids=str)
def test_sites_that_are_too_few_or_too_small_hide_no_other(sizes, request_):
    terms = terms_for(parts := parts_of(*sizes), request_)
    with pytest.raises(RelayForestError, match="--allow-unmasked"):
        total(sites := guarded(parts, terms), request_)
    assert sites["a"].site.account.spent().rho < 0.01
    with pytest.raises(Refusal, match="--allow-unmasked"):  # whatever the coordinator does
        sites["a"].answer(masked(keys_of(sites), request_))
    assert total(guarded(parts, terms, unmasked=True), request_)[0] == pytest.approx(X.age.sum() / 100, abs=15)


@pytest.mark.parametrize("request_", [EXACT, NOISY], ids=["exact", "noisy"])
def test_sites_of_unequal_sizes_do_hide_each_other(request_):
    parts = parts_of(2000, 800, 200)
    assert total(guarded(parts, terms_for(parts, request_)), request_)[0] == pytest.approx(X.age.sum() / 100, abs=15)


def test_a_key_states_a_rounded_size_or_one_with_noise_that_is_paid_for():
    parts = parts_of(1000)
    assert keys_of(guarded(parts))["a"].people["training rows"] == 768
    assert keys_of(guarded(parts, exact=False))["a"].people["training rows"] == 0
    terms = terms_for(parts, NOISY)
    sites = [guarded(parts, terms)["a"] for _ in range(300)]
    sizes = [site.answer(OfferKey()).people["training rows"] for site in sites]
    assert np.std(sizes) == pytest.approx((2 * sites[0].site.account.spent().rho) ** -0.5, rel=0.25)
    assert sites[0].answer(OfferKey()).people["training rows"] == sizes[0]
    assert terms.size_cost.rho + terms.rho == pytest.approx(terms.cost.rho)


@pytest.mark.parametrize(
    ("request_", "consents", "when", "goes_on"),
    [
        (EXACT, False, OfferKey, True),
        (NOISY, False, OfferKey, True),
        (EXACT, False, Masked, False),
        (EXACT, True, Masked, True),
        (NOISY, True, Masked, False),
    ],
)
def test_a_total_goes_on_without_a_lost_site_only_if_that_gives_nothing_away(request_, consents, when, goes_on):
    parts = parts_of(100, 100, 100, 100)
    sites = guarded(parts, terms_for(parts, request_), unmasked=consents)
    sites["d"] = Leaves(sites["d"], lambda request: isinstance(request, when))
    with pytest.warns(Notice, match="'d' is lost"):  # noqa: PT031
        if goes_on:
            assert total(sites, request_, 3)[0] == pytest.approx(X.age[:300].sum() / 100, abs=15)
        else:
            with pytest.raises(SumBlocked, match="Resume when it is back"):
                total(sites, request_, 3)


def test_a_loss_that_leaves_two_sites_stops_the_run_at_once():
    sites = guarded(parts_of(100, 100, 100))
    sites["c"] = Leaves(sites["c"], lambda request: isinstance(request, Masked))
    with pytest.raises(RelayForestError, match=r"Site 'c' is lost\. Masks hide"):
        total(sites, EXACT, 1)


def test_a_noisy_answer_serves_one_set_of_sites():
    """Totals over each nine of ten sites would else give every site's answer, with only its share of the noise."""
    parts, request = parts_of(100, 100, 100, 100), replace(NOISY, n_cells=50)
    keys = keys_of(sites := guarded(parts, terms_for(parts, request), unmasked=True))
    first, again, other = (
        sites["a"].site.answer(masked(keys, request, among)).under for among in ("abc", "cba", "abd")
    )
    assert (first == again).all()
    assert (first == other).mean() < 0.3
