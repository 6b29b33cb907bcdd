"""A site's options for exact jobs, for masks and for its privacy budget."""

from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.options import FOLDER, as_one, together
from relayforest.digits import significant
from relayforest.settings import DEFAULT_DELTA, Settings

if TYPE_CHECKING:
    from relayforest.protocol.policy import Policy
    from relayforest.runtime.parties.ledger import Ledger


def _policy(epsilon: float | None, total_epsilon: float | None, delta: float, **allowed: Any) -> "Policy":
    from relayforest.privacy.accounting import Budget
    from relayforest.protocol.policy import Policy

    Settings(epsilon=total_epsilon if epsilon is None else epsilon, delta=delta)  # to check the ranges
    Settings(epsilon=total_epsilon)
    budget, total = (None if each is None else Budget(each, delta) for each in (epsilon, total_epsilon))
    return Policy(budget=budget, total=total, **allowed)


consent_options = together(
    click.option(
        "--allow-exact",
        "exact",
        is_flag=True,
        help="Take jobs without noise. Single rows can be read from their totals and models, whatever the --floor.",
    ),
    click.option(
        "--allow-unmasked",
        "unmasked",
        is_flag=True,
        help="Let this site's own sums be known: without masks, where the other sites are too few or too small to "
        "hide it, or once it is lost.",
    ),
    click.option(
        "--allow-oob",
        "out_of_bag",
        is_flag=True,
        help="Give exact totals of out-of-bag scores on the training rows, which the privacy guarantee does not cover.",
    ),
    click.option(
        "--share-checks",
        "shares_checks",
        is_flag=True,
        help="Tell the coordinator which columns the cohort shows to be in a wrong unit here. That has no noise.",
    ),
    click.option(
        "--epsilon",
        type=float,
        metavar="E",
        help="Take only jobs that set epsilon, up to this much. Their study file declares the columns and classes. "
        "Default: take any job with noise, up to epsilon 8.",
    ),
    click.option(
        "--total-epsilon",
        type=float,
        metavar="E",
        help="The most that all jobs on these rows may spend together. Default: --epsilon if given, or else 25. "
        "A study's total_epsilon can only lower it.",
    ),
    click.option(
        "--delta",
        type=float,
        default=DEFAULT_DELTA,
        metavar="D",
        help="The delta that goes with those two epsilons. Default: 1e-6.",
    ),
    click.option(
        "--ledger",
        type=FOLDER,
        metavar="FOLDER",
        help="Where the budget spent on these rows is counted, beside the user's state folder. Default: ledger in KIT.",
    ),
    as_one(
        "consent", _policy, ["epsilon", "total_epsilon", "delta", "exact", "unmasked", "out_of_bag", "shares_checks"]
    ),
)


def spending(ledger: "Ledger", policy: "Policy") -> dict[str, str]:
    from relayforest.privacy.account import Account

    spent, limit = Account(ledger=ledger.entries).spent(), policy.limit
    return {
        "allowed": f"{limit}, over all jobs",
        "spent": f"epsilon {significant(spent.epsilon(limit.delta), 3)} with delta {limit.delta:g}",
    }
