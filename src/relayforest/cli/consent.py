"""A site's options for exact jobs, for masks and for its privacy budget."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.options import Command, with_options
from relayforest.settings import DEFAULT_DELTA, Settings

if TYPE_CHECKING:
    from relayforest.protocol.policy import Policy
    from relayforest.runtime.parties.ledger import Ledger

_OPTIONS = (
    click.option(
        "--allow-exact",
        is_flag=True,
        help="Take jobs without noise. Single rows can be read from their totals and models, whatever the --floor.",
    ),
    click.option(
        "--allow-unmasked",
        is_flag=True,
        help="Let this site's own sums be known: without masks, where the other sites are too few or too small to "
        "hide it, or once it is lost.",
    ),
    click.option(
        "--allow-oob",
        is_flag=True,
        help="Give exact totals of out-of-bag scores on the training rows, which the privacy guarantee does not cover.",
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
        help="The most that all jobs on these rows may spend together. Default: --epsilon if given, or else 25.",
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
        type=click.Path(file_okay=False, path_type=Path),
        metavar="FOLDER",
        help="Where the budget spent on these rows is counted, beside the user's state folder. Default: ledger in KIT.",
    ),
)


def consent_options(command: Command) -> Command:
    """Add the options. The command gets `ledger`, and the others as the one argument `consent`, a `Policy`."""

    @functools.wraps(command)
    def with_consent(epsilon: float | None, total_epsilon: float | None, delta: float, **given: Any) -> Any:
        from relayforest.privacy.accounting import Budget
        from relayforest.protocol.policy import Policy

        Settings(epsilon=total_epsilon if epsilon is None else epsilon, delta=delta)  # to check the ranges
        Settings(epsilon=total_epsilon)
        budget, total = (None if each is None else Budget(each, delta) for each in (epsilon, total_epsilon))
        exact, unmasked, out_of_bag = given.pop("allow_exact"), given.pop("allow_unmasked"), given.pop("allow_oob")
        consent = Policy(unmasked=unmasked, exact=exact, budget=budget, total=total, out_of_bag=out_of_bag)
        return command(consent=consent, **given)

    return with_options(_OPTIONS, with_consent)


def spending(ledger: "Ledger", policy: "Policy") -> dict[str, str]:
    """The facts to print about a site's budget."""
    from relayforest.privacy.account import Account

    spent, limit = Account(ledger=ledger.entries).spent(), policy.limit
    return {
        "allowed": f"{limit}, over all jobs",
        "spent": f"epsilon {spent.epsilon(limit.delta):.3g} with delta {limit.delta:g}",
    }
