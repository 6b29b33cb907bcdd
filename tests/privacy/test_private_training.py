import msgspec
import numpy as np
import pandas as pd
import pytest
from command_line import error, summary
from guarded_sites import Leaves, dealt, guarded, patients, run_masked

from relayforest import RelayForestClassifier, load
from relayforest.errors import Notice, ProtocolError, Refusal, RelayForestError, SettingsError
from relayforest.forest.file import fingerprint, to_bytes
from relayforest.privacy import noise
from relayforest.privacy.account import Account, Price
from relayforest.privacy.accounting import BUDGET, Budget, BudgetRecord, Cost
from relayforest.protocol.folds import Fold
from relayforest.protocol.masking import Masked, OfferKey
from relayforest.protocol.messages import Request
from relayforest.protocol.private.releases import Announce, CountBins, CountLeaves, SelectLevels
from relayforest.protocol.schema.columns import CountClasses, Describe, PublicSchema
from relayforest.protocol.site import OWN_PROCESS, Site
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.settings import Settings
from relayforest.tables.schema import Feature, Schema

X, Y = patients(3000)
SMALL = {"epsilon": 4.0, "n_estimators": 3, "max_depth": 5}
BUDGET_4 = Budget(4.0, 1e-6)


@pytest.fixture(scope="module")
def job():
    """The model of a private job over three sites, and what site a was asked."""
    parts, given = dealt(X, Y, 3)
    asked = []
    forest = run_masked(guarded(parts), given, watch=lambda requests, _: asked.append(requests["a"]), **SMALL)
    return forest, asked


def paid_requests(asked):
    unwrapped = (request.counts if isinstance(request, Masked) else request for request in asked)
    return [request for request in unwrapped if not isinstance(request, Announce | OfferKey)]


def opened_site(X, y, budget=BUDGET_4):
    site = Site("a", dealt(X, y, 1)[0]["a"], OWN_PROCESS, b"")
    site.account.begin(budget, Cost(), None)
    return site


def test_it_learns_and_keeps_its_budget_in_the_file(tmp_path):
    model = RelayForestClassifier(**SMALL, n_jobs=1).fit(X, Y, sites=np.arange(len(Y)) % 3)
    assert model.score(*patients(1000, seed=1)) > 0.8
    model.save(tmp_path / "m.forest")
    record = load(tmp_path / "m.forest").forest_.section(BUDGET, BudgetRecord)
    assert (record.budget, record.types_from_tables) == (BUDGET_4, True)
    assert set(record.rho) == {"levels", "bins", "histograms", "leaves"}
    assert "epsilon 4 with delta 1e-06; column types" in summary("describe", tmp_path / "m.forest")["budget"]


def test_one_seed_gives_other_noise():
    models = [RelayForestClassifier(1, epsilon=4, max_depth=1, random_state=0).fit(X, Y) for _ in range(2)]
    assert fingerprint(models[0].forest_) != fingerprint(models[1].forest_)


def test_a_real_site_is_asked_only_for_noisy_counts_under_masks_and_for_levels(job):
    forest, asked = job
    assert {type(request) for request in asked} == {Announce, SelectLevels, OfferKey, Masked}
    assert {type(request) for request in paid_requests(asked)} == {SelectLevels, CountBins, CountLeaves}
    assert not forest.section(BUDGET, BudgetRecord).types_from_tables


@pytest.mark.parametrize(
    "row", [(45.0, 0.05, "east", "ill"), (119.0, 1e300, "EAST", "well"), (None, None, None, "ill")]
)
def test_what_one_more_row_changes_is_within_the_budget(job, monkeypatch, row):
    """Counts the cost anew, from the change in each release and the scale that reaches the sampler."""
    drawn = []
    monkeypatch.setattr(noise, "add_noise", lambda counts, scale: drawn.append((counts, scale)) or counts)
    larger = pd.concat([X, pd.DataFrame([row[:3]], columns=X.columns).astype(X.dtypes)]), np.append(Y, row[3])
    rho = 0.0
    for request in paid_requests(job[1]):
        for table in (X, Y), larger:
            opened_site(*table).answer(request)
        (before, scale), (after, _) = drawn[-2:]
        if isinstance(request, SelectLevels):  # a new level is paid for by delta
            rho += 1 / (2 * scale**2)
        else:
            rho += ((after - before) ** 2).sum() / (2 * 2 * scale**2)  # two of three shares are unknown
    assert 0.5 * BUDGET_4.largest_cost(1e-7).rho < rho <= BUDGET_4.largest_cost(1e-7).rho


def test_every_kind_of_release_carries_its_noise(job):
    """With the real sampler: two answers on one table differ by as much as the price promises."""
    for request in paid_requests(job[1])[1:]:
        answers = [
            opened_site(X, Y).answer(request).dense(request.size()) for _ in range(2 * (300 // request.size() + 1))
        ]
        promised = request.cells_touched() / (2 * request.price.cost.rho) / 2
        assert np.var(np.subtract(answers[::2], answers[1::2])) / 2 > 0.6 * promised


def test_the_best_guess_between_neighbouring_tables_does_no_better_than_the_budget_allows():
    budget, n_features, n_trials = Budget(2.0, 1e-3), 4, 400
    schema = Schema(tuple(Feature(f"x{i}", "number", np.array([0.5])) for i in range(n_features)), ("no", "yes"))
    request = CountBins(schema, Price(budget.largest_cost(), budget), 1, by_class=False)
    frames = [pd.DataFrame([[0.0] * n_features, *[[1.0] * n_features] * n], columns=schema.names) for n in (0, 1)]
    rows = [dealt(frame, ["no"] * len(frame), 1)[0]["a"] for frame in frames]

    def seems_present(own):
        site = Site("a", own, OWN_PROCESS, b"")
        site.account.begin(budget, Cost(), None)
        return site.answer(request).dense(request.size())[2::3].sum() > n_features / 2

    without, within = (np.mean([seems_present(own) for _ in range(n_trials)]) for own in rows)
    assert 0.1 < within - without < 0.42  # a Gaussian at this rho allows 0.26; with no noise it would be 1


def test_a_name_stays_out_of_a_private_model():
    with pytest.warns(Notice, match="No level of 'name'"):
        model = RelayForestClassifier(1, epsilon=4, max_depth=1).fit(X.assign(name=[f"Zed{i}" for i in Y.argsort()]), Y)
    assert b"Zed" not in to_bytes(model.forest_)
    assert model.forest_.schema.features[2].levels == ("east", "north", "west")


@pytest.mark.parametrize(
    ("low", "width", "public"),
    [(1.7e9, 3e8, None), (-2e-4, 1e-4, None), (1.7e9, 100, "[1.7e9, 1.7000002e9]"), (0, 50, "[0, 1e9]")],
)
def test_bins_find_the_values_at_any_scale(tmp_path, low, width, public):
    shares = np.random.default_rng(0).random(3000)
    rows, study = pd.DataFrame({"x": low + width * shares}), tmp_path / "study.toml"
    study.write_text(f"columns.x.range = {public}" if public else 'columns.x.type = "number"')
    model = RelayForestClassifier(3, epsilon=4, max_depth=4, study=study).fit(rows, shares > 0.4)
    assert model.score(rows, shares > 0.4) > 0.85


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@pytest.mark.parametrize("n_rows", [1, 12])
def test_a_table_lost_in_the_noise_still_gives_probabilities(n_rows):
    model = RelayForestClassifier(2, epsilon=0.01).fit(X[:n_rows], Y[:n_rows])
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "change", [{"min_samples_leaf": 5}, {"vote": "pooled"}, {"oob_score": True}, {"n_estimators": "auto"}], ids=str
)
def test_a_setting_that_the_budget_does_not_cover_is_refused(change):
    with pytest.raises(SettingsError, match=f"{next(iter(change))} cannot be .* with a privacy budget"):
        RelayForestClassifier(epsilon=1, **change).fit(X, Y)


@pytest.mark.parametrize("budget", [{"epsilon": 0}, {"epsilon": np.nan}, {"epsilon": 1, "delta": 0}, {"delta": 1e-5}])
def test_a_budget_that_is_none_is_refused(budget):
    with pytest.raises(SettingsError, match=r"epsilon|delta"):
        Settings(**budget)


def test_weights_validation_and_a_warm_start_are_refused():
    with pytest.raises(SettingsError, match="epsilon does not pay"):
        RelayForestClassifier(epsilon=1, validate="kfold:2").fit(X, Y)
    with pytest.raises(SettingsError, match="warm start"):
        RelayForestClassifier(1, warm_start=True).fit(X, Y).set_params(n_estimators=2, epsilon=1).fit(X, Y)
    with pytest.raises(SettingsError, match="row weights"):
        RelayForestClassifier(epsilon=1).fit(X, Y, X.age)


def test_the_command_line_takes_a_budget(tmp_path):
    X.assign(outcome=Y).to_csv(tmp_path / "t.csv", index=False)
    command = "train", tmp_path / "t.csv", "--label", "outcome", "-o", tmp_path / "m.forest", "--epsilon", "4"
    assert summary(*command, "--delta", "1e-7", "--trees", 1)["budget"].startswith("epsilon 4 with delta 1e-07")
    assert "cannot be 5 with a privacy budget" in error(*command, "--floor", 5)


def test_once_a_job_is_private_a_site_answers_nothing_unpaid():
    site = opened_site(X, Y)
    for request in Describe(3, 3, True), CountClasses(("ill", "well"), 3):
        with pytest.raises(Refusal, match="does not cover"):
            site.answer(request)
    with pytest.raises(Refusal, match="does not cover validation"):
        site.answer(SelectLevels(("ward",), Price(Cost(0.01, 1e-8), BUDGET_4), fold=Fold(0, 2)))
    exempt = {kind.__name__ for kind in ALLOWED if kind.is_private is not Request.is_private}
    assert exempt == {"Announce", "SelectLevels", "CountBins", "CountLeaves", "OfferKey", "Masked", "HandOver"}


def test_real_sites_describe_nothing_so_the_columns_must_be_public():
    with pytest.raises(SettingsError, match="--study"):
        run_masked(guarded(dealt(X, Y, 3)[0]), PublicSchema(), **SMALL)


def test_a_site_can_demand_a_budget_and_keeps_count_across_jobs():
    (parts, given), ledgers = dealt(X, Y, 3), {name: {} for name in "abc"}

    def run(**settings):
        sites = guarded(parts, lambda name: Account(ledger=ledgers[name]), budget=Budget(6.5, 1e-6))
        return run_masked(sites, given, n_estimators=1, max_depth=1, **settings)

    with pytest.raises(Refusal, match="only jobs with a privacy budget"):
        run()
    run(epsilon=4)
    run(epsilon=4)  # in zCDP two such jobs come to less than 8
    spent = Account(ledger=ledgers["a"]).spent()
    assert 5.7 < spent.epsilon(1e-6) < 6.1
    with pytest.raises(Refusal, match=r"has spent epsilon 5\.9"):
        run(epsilon=4)
    assert Account(ledger=ledgers["a"]).spent() == spent


def test_a_huge_budget_is_no_way_round_the_floor():
    parts, given = dealt(X, Y, 3)
    with pytest.raises(Refusal, match="takes no job past epsilon 10"):
        run_masked(guarded(parts), given, epsilon=500)


def test_a_job_that_is_run_again_on_the_same_records_spends_nothing_more():
    (parts, given), accounts = dealt(X, Y, 3), {name: Account() for name in "abc"}
    models, spent = [], []
    for _ in range(2):
        models.append(run_masked(guarded(parts, accounts.get), given, **SMALL))
        spent.append(accounts["a"].spent())
    assert (to_bytes(models[0]), spent[0]) == (to_bytes(models[1]), spent[1])


def test_a_private_job_does_not_go_on_with_fewer_shares():
    parts, given = dealt(X, Y, 4)
    sites = guarded(parts, unmasked=True)
    sites["d"] = Leaves(sites["d"], lambda request: isinstance(request, Masked))
    with pytest.raises(RelayForestError, match="Site 'd' is lost"):
        run_masked(sites, given, min_sites=1, **SMALL)


def test_a_site_gives_no_share_of_noise_outside_the_masks_and_no_leaf_twice(job):
    site = guarded(dealt(X, Y, 3)[0], unmasked=True)["a"]
    site.answer(job[1][0])
    leaves = paid_requests(job[1])[-1]
    with pytest.raises(Refusal, match="only in a masked total"):
        site.answer(leaves)
    with pytest.raises(ProtocolError, match="not in order"):
        site.answer(msgspec.structs.replace(leaves, n_sites=1, nodes=leaves.nodes.repeat(2)))
