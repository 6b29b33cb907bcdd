"""A site's options for exact jobs, for masks and for its privacy budget."""

import functools
from dataclasses import dataclass, fields, replace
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


@dataclass(frozen=True)
class Consent:
    allow_unmasked: bool
    allow_oob: bool
    allow_exact: bool
    epsilon: float | None
    total_epsilon: float | None
    delta: float
    ledger: Path | None

    def added_to(self, policy: "Policy") -> "Policy":
        from relayforest.privacy.accounting import Budget

        Settings(epsilon=self.total_epsilon if self.epsilon is None else self.epsilon, delta=self.delta)  # as a job's
        Settings(epsilon=self.total_epsilon)
        budget, total = (
            None if each is None else Budget(each, self.delta) for each in (self.epsilon, self.total_epsilon)
        )
        return replace(
            policy,
            unmasked=self.allow_unmasked,
            exact=self.allow_exact,
            out_of_bag=self.allow_oob,
            budget=budget,
            total=total,
        )

    def ledger_in(self, kit: Path) -> Path:
        return self.ledger or kit / "ledger"


def consent_options(command: Command) -> Command:
    """Add the options, and give them to the command as the one argument `consent`."""

    @functools.wraps(command)
    def with_consent(*args: Any, **given: Any) -> Any:
        consent = Consent(**{field.name: given.pop(field.name) for field in fields(Consent)})
        return command(*args, consent=consent, **given)

    return with_options(_OPTIONS, with_consent)


def spending(ledger: "Ledger", policy: "Policy") -> dict[str, str]:
    """The facts to print about a site's budget."""
    from relayforest.privacy.account import Account

    spent, limit = Account(ledger=ledger.entries).spent(), policy.limit
    return {
        "allowed": f"{limit}, over all jobs",
        "spent": f"epsilon {spent.epsilon(limit.delta):.3g} with delta {limit.delta:g}",
    }
