import numpy as np
import pandas as pd
import pytest
from guarded_sites import AddAges, dealt, guarded, patients
from msgspec.structs import replace

from relayforest import RelayForestClassifier
from relayforest.data.frames import as_table
from relayforest.data.table import Levels
from relayforest.errors import Refusal
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget
from relayforest.privacy.allowance import Allowance
from relayforest.privacy.noise import draw_noise, secret_generator
from relayforest.protocol.federation import Federation
from relayforest.protocol.masks.federation import MaskedFederation
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.pool import POOL
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.site import Site
from relayforest.runtime.local import carry
from relayforest.runtime.simulation import Pool, simulated_sites
from relayforest.settings import Settings
from relayforest.study.folds import Fold, SiteGroup, ValidationScheme
from relayforest.threads import ONE_THREAD, Workers

X, Y = patients(600)
PARTS = dealt(X, Y, 3)[0]
NOISY = JobTerms(tuple(PARTS), Budget(8.0, 1e-6))
AGES = sum(rows.features["age"].values.sum() for rows in PARTS.values()) / 100


def real(terms, **options):
    return guarded(PARTS, terms, **{"unmasked": True} | options)


def simulated(parts=PARTS, workers=ONE_THREAD, design=None, **settings):
    terms = JobTerms.of(Settings(**{"exact": False} | settings), tuple(parts), design, simulated=True)
    sites, federation = simulated_sites(parts, 0, workers, terms), Federation(parts, terms=terms)
    return federation, {**sites, POOL: Pool(sites, federation)}


def total(federation, sites, request):
    return carry(federation.real_total(request), sites, ONE_THREAD)


@pytest.mark.parametrize(
    ("make", "deviation"),
    [
        (lambda: (MaskedFederation(PARTS, terms=NOISY), real(NOISY, unmasked=False)), 2 * 1.5**0.5),
        (lambda: (Federation(PARTS, terms=NOISY), real(NOISY)), 2 * 3**0.5),
        (simulated, 2 * 1.5**0.5),
    ],
    ids=["masked", "unmasked", "simulated"],
)
def test_a_total_carries_the_noise_that_the_federation_says(make, deviation):
    (federation, sites), request = make(), AddAges(20_000, noise=Noise(2.0), largest=600.0)
    found = total(federation, sites, request)
    assert federation.sigma(request.noise) == pytest.approx(deviation)
    assert found[2:].std() == pytest.approx(deviation, rel=0.04)
    assert found[:2] == pytest.approx([AGES, -AGES], abs=6 * deviation)


@pytest.mark.parametrize("largest", [600.0, 0.1])
def test_an_exact_total_is_the_same_masked_and_simulated_whatever_the_bound(largest):
    request = AddAges(noise=None, largest=largest, unit=1e-3)
    masked = total(MaskedFederation(PARTS), real(JobTerms(tuple(PARTS)), unmasked=False), request)
    assert masked.tolist() == total(*simulated(exact=True), request).tolist() == pytest.approx([AGES, -AGES], abs=2e-3)


def test_a_bound_that_is_too_small_is_not_paid_for_twice():
    sites, request = real(NOISY, unmasked=False), AddAges(noise=Noise(1.0), largest=0.0)
    assert total(MaskedFederation(PARTS, terms=NOISY), sites, request) == pytest.approx([AGES, -AGES], abs=8)
    assert len(sites["a"].sent) == 3  # the key, and the sum twice
    assert sites["a"].site.allowance.spent == pytest.approx((PARTS["a"].features["age"].values / 100) ** 2)


def test_no_person_spends_more_than_the_allowance_whatever_is_asked():
    chance = np.random.default_rng(0)
    people = chance.integers(40, size=100)
    allowance, cost = Allowance(0.7, people), np.zeros(people.max() + 1)
    for spend_to in (0.1, 0.05, 0.5, 7.0, 1.0):
        lengths = chance.exponential(0.3, 100) * chance.integers(2, size=100)
        lengths[0] = 2  # more than anyone may spend
        cost += np.bincount(people, allowance.charge(lengths, spend_to) * lengths) ** 2 / 2
        assert cost == pytest.approx(allowance.spent)
        assert cost.max() == pytest.approx(0.7 * min(max(spend_to, 0.1), 1))


def test_a_persons_rows_count_once_and_share_their_draws():
    rows = PARTS["a"]._replace(ids=Levels(np.int32([0, 1, 2, -1, -1] * 40), ("P1", "p1", "P2")))
    site = Site("a", rows, Policy(), b"s", terms=NOISY)
    assert site.row_factors[:5].tolist() == [1 / 80, 1 / 80, 1 / 40, 1, 1]
    assert len(np.unique(site.draws("aside"))) == 82


def test_a_site_that_starts_again_repeats_its_answer_and_remembers_what_it_spent():
    shelves, request = ({}, {}), AddAges(50, noise=Noise(0.1), largest=600.0)

    def started():
        return real(NOISY, account=lambda name: Account(*shelves))["a"]

    assert started().answer(request).tolist() == started().answer(request).tolist()
    assert Account(*shelves).spent() == NOISY.cost
    assert abs(started().answer(replace(request, n_cells=2))[0]) < 30  # steps of a quarter deviation: only noise


def test_each_training_of_the_jobs_validation_has_an_allowance_and_no_other_does():
    terms = JobTerms(tuple(PARTS), Budget(8.0, 1e-6), design=ValidationScheme(3))
    site, request = real(terms, validation="any")["a"], AddAges(noise=Noise(0.1), largest=600.0)
    assert all(site.answer(replace(request, held_out=part))[0] > 300 for part in (None, Fold(0, 3), Fold(2, 3)))
    assert site.site.account.spent().rho == pytest.approx(3 * NOISY.cost.rho)
    for part in Fold(0, 4), Fold(3, 3), SiteGroup(("b",)):
        with pytest.raises(Refusal, match="no training without"):
            site.answer(replace(request, held_out=part))


def test_a_sum_must_be_of_the_jobs_kind():
    with pytest.raises(Refusal, match="would be exact"):
        real(NOISY)["a"].answer(AddAges(noise=None, largest=1.0))
    with pytest.raises(Refusal, match="reserved no privacy budget"):
        real(JobTerms())["a"].answer(AddAges(noise=Noise(1.0), largest=1.0))
    with pytest.raises(Refusal, match="--allow-exact"):
        real(JobTerms(), exact=False)["a"].answer(AddAges(noise=None, largest=1.0))


def test_the_pooled_site_spends_the_single_sites_allowances_and_follows_the_folds():
    (federation, sites), request = simulated(design=ValidationScheme(2)), AddAges(noise=Noise(1.0), largest=600.0)
    total(federation, sites, request)
    assert sites["b"].allowance.spent == pytest.approx((PARTS["b"].features["age"].values / 100) ** 2)
    with federation.without(Fold(0, 2)):
        kept = sum(rows.features["age"].values[sites[name].folds(2) == 1].sum() for name, rows in PARTS.items())
        assert total(federation, sites, request)[0] == pytest.approx(kept / 100, abs=8)


def test_noise_follows_a_seed_only_in_a_trial_and_then_the_rows_too():
    def noise(*args, **settings):
        return total(*simulated(*args, **settings), AddAges(300_000, noise=Noise(1.0), largest=600.0))[2:]

    fewer = PARTS | {"a": PARTS["a"].take(np.arange(199))}
    assert (noise(random_state=0) == noise(PARTS, Workers(2), random_state=0)).all()
    assert (noise(random_state=0) == noise(fewer, random_state=0)).mean() < 0.1
    assert (noise() == noise()).mean() < 0.1
    assert (noise(random_state=0, epsilon=1.0) == noise(random_state=0, epsilon=1.0)).mean() < 0.1


def test_a_trials_noise_follows_every_cell_and_not_how_it_is_stored():
    def secret(parts):
        return simulated(parts, random_state=0)[1]["a"].secret

    def copied(rows, **changes):
        return rows._replace(features=as_table(pd.DataFrame(frame_of(rows) | changes)))

    def frame_of(rows):
        return {name: X[name].to_numpy()[rows.features.rows] for name in X}

    assert secret({name: copied(rows) for name, rows in PARTS.items()}) == secret(PARTS)
    a = PARTS["a"]
    changed = [copied(a, **{name: np.roll(values, 1)}) for name, values in frame_of(a).items()]
    changed.append(a._replace(labels=a.labels.take(np.roll(np.arange(200), 1))))
    assert len({secret(PARTS | {"a": rows}) for rows in [a, *changed]}) == 5


def test_under_noise_a_persons_fold_follows_from_no_other_row():
    def folds(rows):
        return Site("a", rows, Policy(validation="any"), b"s", terms=NOISY).folds(5)

    rows = PARTS["a"]
    assert (folds(rows.take(np.arange(150))) == folds(rows)[:150]).all()
    assert (folds(rows._replace(labels=PARTS["b"].labels)) == folds(rows)).all()


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@pytest.mark.parametrize("settings", [{"validate": "leave-site-out"}, {"validate": "kfold:2", "epsilon": 6.0}], ids=str)
def test_a_simulation_with_noise_can_be_validated(settings):
    rows, labels = patients(3000)
    model = RelayForestClassifier(5, random_state=0, **settings).fit(rows, labels, sites=np.arange(3000) % 3)
    assert model.validation_.overall.rows == 3000
    assert model.validation_.overall.auc.value > 0.85


@pytest.mark.parametrize("n_cells", [5000, 20_000, 150_000])  # drawn at once, ahead, and in several streams
def test_every_cell_gets_noise_of_its_own_whatever_the_threads(n_cells):
    alone, together = (draw_noise(n_cells, secret_generator(b"key"), Workers(n_threads))() for n_threads in (1, 3))
    np.testing.assert_array_equal(alone, together)
    np.testing.assert_allclose(alone.reshape(-1, 5000).std(axis=1), 1, atol=0.06)
    assert len(np.unique(alone)) > 0.98 * n_cells
