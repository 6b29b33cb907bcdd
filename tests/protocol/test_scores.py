import numpy as np
import pytest
from sklearn import metrics
from small_forest import patients, site_rows, small_forest
from wired_site import WiredSite

from relayforest.data.frames import as_table
from relayforest.errors import Notice, ProtocolError, Refusal
from relayforest.evaluation.results import Evaluation
from relayforest.protocol.evaluation.scores import Score, ScoreAlone, evaluate_at_sites
from relayforest.protocol.federation import Federation
from relayforest.protocol.policy import Policy
from relayforest.protocol.side_by_side import parts_of
from relayforest.protocol.site import Site
from relayforest.runtime.local import carry
from relayforest.threads import ONE_THREAD

TEST = patients(900, 1)


def sites_with(willing="", testing="abcde", frame=TEST):
    policies = {name: Policy(scores_by_site=name in willing, subgroups=("sex",)) for name in "abcde"}
    return {
        name: Site(name, rows, policies[name], b"", test_rows=rows if name in testing else None)
        for name, rows in site_rows(frame).items()
    }


def evaluate(sites, floor=3, subgroup=None, watch=None):
    steps = evaluate_at_sites(Federation(sites), Score((small_forest(),), floor, subgroup))
    return carry(steps, {name: WiredSite(site) for name, site in sites.items()}, ONE_THREAD, watch)


def test_totals_give_the_metrics_of_the_pooled_rows():
    evaluation = evaluate(sites_with(willing="abcde"), subgroup="SEX")
    risks, ill = small_forest().predict(as_table(TEST))[:, 1], (TEST["ill"] == "yes").to_numpy()
    groups = [(evaluation.overall, np.ones(len(ill), bool))]
    groups += [(evaluation.by_site[site], (TEST["site"] == site).to_numpy()) for site in "abcde"]
    groups += [(evaluation.by_subgroup[sex], (TEST["sex"] == sex).to_numpy()) for sex in "fm"]
    for found, rows in groups:
        assert found.rows == rows.sum()
        standard_error = (found.auc.high - found.auc.low) / 4
        assert found.auc.value == pytest.approx(metrics.roc_auc_score(ill[rows], risks[rows]), abs=standard_error)
        assert found.brier == pytest.approx(metrics.brier_score_loss(ill[rows], risks[rows]), abs=1e-5)
    assert small_forest().with_section("test", evaluation).section("test", Evaluation) == evaluation


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@pytest.mark.parametrize(
    ("willing", "testing", "shown", "n_sites"),
    [
        ("", "abcde", "", 5),
        ("ab", "abcde", "ab", 5),
        ("abcd", "abcde", "ab", 5),
        ("abde", "abc", "", 3),
        ("a", "ab", "a", 1),
    ],
)
def test_what_is_left_after_the_sites_shown_hides_the_others(willing, testing, shown, n_sites):
    asked_alone = []

    def watch(requests, replies):
        asked_alone.extend(site for site, request in requests.items() if isinstance(parts_of(request)[-1], ScoreAlone))

    evaluation = evaluate(sites_with(willing, testing), watch=watch)
    assert list(evaluation.by_site) == asked_alone == list(shown)
    assert evaluation.n_sites == n_sites
    assert evaluation.overall.rows == TEST["site"].is_in(list(testing[:n_sites])).sum()


def test_a_lone_site_that_does_not_allow_its_own_metrics_is_not_scored():
    with pytest.warns(Notice, match="site 'b' are not scored"):
        assert evaluate(sites_with(testing="b")) is None
    assert evaluate(sites_with(testing="")) is None


def test_a_site_refuses_what_its_owner_does_not_allow():
    site, forests = sites_with()["a"], (small_forest(),)
    for request in (
        ScoreAlone(Score(forests, 3, pool=tuple("abc"))),
        Score(forests, 3, pool=tuple("aab")),
        Score(forests, 2, pool=tuple("abc")),
    ):
        with pytest.raises(Refusal):
            site.answer(request)


@pytest.mark.parametrize("n_forests", [0, 2])
def test_a_site_refuses_models_that_do_not_fit_its_rows(n_forests):
    with pytest.raises(ProtocolError):
        WiredSite(sites_with()["a"]).answer(Score((small_forest(),) * n_forests, 3, pool=tuple("abc")))


def test_a_rare_subgroup_is_not_named():
    frame = TEST.with_columns(TEST["sex"].clone().scatter([0, 1], "planted"))
    with pytest.warns(Notice, match="unseen"):
        evaluation = evaluate(sites_with(frame=frame), subgroup="sex")
    assert list(evaluation.by_subgroup) == ["f", "m"]
    assert evaluation.overall.rows == len(frame)
