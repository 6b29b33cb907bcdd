import math

import numpy as np
import pytest
from scipy.stats import norm

from relayforest.errors import Refusal
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget, Cost
from relayforest.privacy.allowance import Allowance


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
@pytest.mark.parametrize("delta", [1e-5, 1e-9])
def test_gaussian_noise_at_the_largest_cost_keeps_the_budget(epsilon, delta):
    """Against the exact delta of the Gaussian mechanism (Balle and Wang, 2018)."""
    mu = math.sqrt(2 * Budget(epsilon, delta).largest_cost().rho)
    exact = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert delta / 20 < exact <= delta


def test_delta_spent_on_levels_is_not_spent_again():
    budget = Budget(1, 1e-6)
    assert budget.covers(budget.largest_cost(5e-7))
    assert not budget.covers(Cost(budget.largest_cost().rho, 5e-7))
    assert not budget.covers(Cost(0, 1e-6))


def test_a_job_is_entered_once_and_one_past_the_limit_not_at_all():
    ledger, limit, cost = {}, Budget(25, 1e-6), Budget(8, 1e-6).largest_cost()
    for job in [{} for _ in range(6)]:
        Account(job, ledger).reserve(cost, limit)
        Account(job, ledger).require_room(cost, limit)
        Account(job, ledger).reserve(cost, limit)
    with pytest.raises(Refusal, match="--total-epsilon"):
        Account({}, ledger).reserve(cost, limit)
    assert Account(ledger=ledger).spent().rho == pytest.approx(6 * cost.rho)


def test_a_ledger_with_an_entry_for_each_answer_is_still_read():
    entry = b'{"job":"4f0c6a1d9b2e7c35","cost":{"rho":0.01,"delta":1e-8}}'
    assert Account(ledger={"1a": entry, "2b": entry}).spent() == Cost(0.02, 2e-8)


def test_an_answer_that_could_not_be_stored_costs_nothing():
    class FullDisk(dict):
        def __setitem__(self, name, value):
            raise OSError("No space left on device")

    allowance = Allowance(1.0, np.arange(3))
    with pytest.raises(OSError, match="No space"):
        Account(FullDisk()).once("", b"question", allowance, lambda: allowance.charge(np.ones(3)).tobytes())
    assert not allowance.spent.any()
