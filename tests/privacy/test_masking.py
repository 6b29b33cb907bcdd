import numpy as np
import pytest
from guarded_sites import Leaves, dealt, guarded, patients, run_masked
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from relayforest.errors import Notice, ProtocolError, Refusal, RelayForestError
from relayforest.forest.file import to_bytes
from relayforest.privacy.digits import WordLayout
from relayforest.protocol import masking
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.federation import Federation
from relayforest.protocol.masking import Masked, MaskedFederation
from relayforest.protocol.messages import Sum
from relayforest.protocol.schema.columns import CountClasses
from relayforest.protocol.schema.edges import CountCells
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import Label
from relayforest.runtime.local import carry, train
from relayforest.settings import Settings
from relayforest.tables.frames import as_table
from relayforest.threads import ONE_THREAD

X, Y = patients(600)
CLASSES = CountClasses(("ill", "well"), 3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 64), st.integers(1, 5), st.integers(1, 9), st.integers(0, 1000))
def test_adding_words_adds_the_counts(bits, block, chunk, seed):
    chance = np.random.default_rng(seed)
    used = chance.random(20) < 0.7
    least = -1000 if bits == 64 else 0
    vectors = chance.integers(least, (2 ** min(bits, 55) - 1) // 3 + 1, (3, 20 * block)) * used.repeat(block)
    layout, total = WordLayout(np.flatnonzero(used), block, bits), np.zeros(20 * block, np.int64)
    for first in range(0, layout.n_words, chunk):
        words = range(first, min(first + chunk, layout.n_words))
        encoded = sum(layout.encode(np.flatnonzero(one), one[one != 0], words) for one in vectors)
        cells, values = layout.decode(encoded, words)
        total[cells] = values
    assert (total == vectors.sum(axis=0)).all()


def test_a_cell_that_runs_over_is_an_error_and_no_wrong_total():
    layout = WordLayout(np.arange(4), 1, 2)
    with pytest.raises(ValueError, match="checksum"):
        layout.decode(2 * layout.encode(np.array([1]), np.array([3]), range(1)), range(1))


@pytest.mark.parametrize(
    "changes", [{}, {"vote": "pooled"}, {"vote": "count"}, {"label_rows": "bag", "bootstrap": True}], ids=str
)
def test_the_model_is_the_same_as_without_masks(changes, monkeypatch):
    monkeypatch.setattr(masking, "MOST_WORDS", 1500)  # so that the grid's counts take several rounds
    (parts, given), asked = dealt(X, Y, 4), []
    sites = guarded(parts, pooled=True)
    masked = run_masked(sites, given, watch=lambda one, _: asked.extend(one.values()), n_estimators=5, **changes)
    assert to_bytes(masked) == to_bytes(train(parts, Settings(5, random_state=0, **changes), given))
    assert not any(isinstance(request, Sum) for request in asked)
    assert any(isinstance(request, Masked) and request.first_word for request in asked)


def test_each_reply_looks_random_and_each_release_and_job_has_fresh_masks():
    parts, words = dealt(X, Y, 3)[0], []
    for _ in range(2):
        sites, federation = guarded(parts), MaskedFederation(parts)
        for _ in range(2):
            total = carry(federation.total(CLASSES), sites, ONE_THREAD, lambda _, got: words.extend(got.values()))
            assert total.values.tolist() == [np.sum(Y == "ill"), np.sum(Y == "well")]
    words = np.concatenate([reply.words for reply in words if isinstance(reply, masking.Covered)])
    assert len(set(words)) == len(words) == 36
    assert 0.44 < np.unpackbits(words.view(np.uint8)).mean() < 0.56


def test_masks_that_do_not_cancel_are_an_error():
    sites = guarded(dealt(X, Y, 3)[0])
    answer = sites["a"].answer
    sites["a"].answer = lambda request: answer(replace(request, release=9) if isinstance(request, Masked) else request)
    with pytest.raises(ProtocolError, match="give no total"):
        carry(MaskedFederation(sites).total(CLASSES), sites, ONE_THREAD)


def test_a_site_gives_no_counts_unmasked_or_among_two_unless_it_consents():
    parts, given = dealt(X, Y, 2)
    with pytest.raises(Refusal, match="only under masks"):
        carry(Federation(parts).total(CLASSES), guarded(parts), ONE_THREAD)
    with pytest.raises(RelayForestError, match="ask site 'b' to consent"):
        run_masked(guarded(parts, unmasked=True) | {"b": guarded(parts)["b"]}, given)
    assert run_masked(guarded(parts, unmasked=True), given, n_estimators=2).n_sites == 2

    sites = guarded(parts)  # the site holds to it whatever the coordinator does
    keys = {name: site.answer(masking.OfferKey()).public for name, site in sites.items()}
    with pytest.raises(Refusal, match="3 or more sites"):
        sites["a"].answer(Masked(CLASSES, keys, 1, 64, 0, 2))


def test_pooled_needs_consent_masks_and_three_sites():
    (three, given), two = dealt(X, Y, 3), dealt(X, Y, 2)[0]
    with pytest.raises(Refusal, match="--allow-pooled"):
        run_masked(guarded(three), given, vote="pooled")
    with pytest.raises(Refusal, match="only masked"):
        run_masked(guarded(two, pooled=True, unmasked=True), given, vote="pooled", n_estimators=1)
    unmasked = Coordinator(Federation(three), Settings(1, vote="pooled"), given)
    with pytest.raises(Refusal, match="only masked"):
        carry(unmasked.run(), guarded(three, pooled=True, unmasked=True, floor=1), ONE_THREAD)


def masked(kind, **fields):
    return lambda request: (
        isinstance(request, Masked)
        and isinstance(request.counts, kind)
        and all(getattr(request.counts, name) == value for name, value in fields.items())
    )


def run_losing_d(when, n_sites=4, **allowed):
    """The model, and for each kind of count the sets of sites that were asked for it."""
    (parts, given), rosters = dealt(X, Y, n_sites), {}
    sites = guarded(parts, **allowed)
    sites[max(sites)] = Leaves(sites[max(sites)], when)

    def watch(requests, _):
        if isinstance(request := next(iter(requests.values())), Masked):
            are_labels = getattr(request.counts, "kind", "") in ("contest", "majority")
            rosters.setdefault("labels" if are_labels else "rows", set()).add("".join(requests))

    return run_masked(sites, given, 1, watch, n_estimators=10), rosters


@pytest.mark.parametrize(
    ("when", "rosters"),
    [
        (lambda request: isinstance(request, masking.OfferKey), {"rows": {"abc"}, "labels": {"abc"}}),
        (lambda request: isinstance(request, Grow), {"rows": {"abcd"}, "labels": {"abc"}}),
        (lambda request: isinstance(request, Grow) and request.turn == 1, {"rows": {"abcd"}, "labels": {"abcd"}}),
        (masked(Label, turn=2), {"rows": {"abcd"}, "labels": {"abcd"}}),
        (masked(Label, turn=0), {"rows": {"abcd"}, "labels": {"abcd"}}),
    ],
    ids=["before any total", "in the first pass", "in refinement", "in a later contest", "in the last total"],
)
def test_going_on_without_a_site_sums_nothing_over_two_sets_of_sites(when, rosters):
    with pytest.warns(Notice):
        forest, asked = run_losing_d(when)
    assert asked == rosters
    by_majority = rosters["rows"] == {"abcd"}
    assert (forest.settings.vote, forest.power == 1) == (("share", True) if by_majority else ("blend", False))
    test, truth = patients(500, seed=1)
    assert np.mean(forest.probabilities(as_table(test)).argmax(axis=1) == (truth == "well")) > 0.8


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@pytest.mark.parametrize("when", [masked(CountClasses), masked(CountCells), masked(Label)])
def test_where_going_on_would_give_a_site_away_the_run_stops_unless_it_consented(when):
    with pytest.raises(RelayForestError, match=r"Site 'd' is lost, and going on .* would give its own counts away"):
        run_losing_d(when)
    assert run_losing_d(when, unmasked=True)[0].n_sites == 3


def test_a_loss_that_leaves_two_sites_stops_the_run_at_once():
    with pytest.raises(RelayForestError, match=r"Site 'c' is lost\. Masks hide"):
        run_losing_d(lambda request: isinstance(request, Grow), n_sites=3)
