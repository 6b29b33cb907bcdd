"""What every job between real sites has. Each kind of job is one class, which `wire/allowed.py` lists."""

from dataclasses import replace
from typing import Any, ClassVar, Generic, Self

import msgspec

from relayforest.errors import Refusal, SettingsError
from relayforest.limits import MAX_SITES
from relayforest.outcomes.columns import OutcomeColumns, outcome_columns
from relayforest.privacy.account import Account
from relayforest.protocol.jobs.runner import Runner
from relayforest.protocol.messages import Request, Result
from relayforest.protocol.policy import Basis, JobTerms, Policy, Subject
from relayforest.protocol.site import Site
from relayforest.settings import Settings
from relayforest.study.agreement import require_kept
from relayforest.study.public import PublicSchema
from relayforest.study.rules import ColumnRules
from relayforest.study.study import NO_STUDY, Study


class Delivery(Request, frozen=True, eq=False):
    """A job's last request, which gives the site the result to keep. A subclass declares the type of `result`."""

    basis: ClassVar[Basis] = "free"
    may_be_joined: ClassVar[bool] = False
    subjects: ClassVar[tuple[Subject, ...]] = "model", "cohort"
    noun: ClassVar[str]  # what messages and the file's name call the result
    suffix: ClassVar[str]  # of that file

    result: Any

    def file_content(self) -> bytes:
        raise NotImplementedError

    def corrected(self, site: str, rules: ColumnRules) -> Self:
        """As a site keeps it whose own copy of the study has these rules."""
        return self

    def review(self, site: Site) -> None:
        """Compare the result with the site's rows, and give its operator notices. Nothing of that is sent."""

    def answer(self, site: Site) -> None:
        pass

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.delivery == cls.__name__


class Job(msgspec.Struct, Generic[Result], frozen=True, tag=True):
    """All that decides the coordinator's requests, apart from the replies. Only an equal job can resume a run."""

    delivery: ClassVar[type[Delivery]]
    base_share: ClassVar[float] = 1.0  # of the budget, at most 1. It is not sent, so a coordinator cannot choose it.

    outcome: OutcomeColumns | str  # a plain name is that of a column of classes
    settings: Settings
    sites: tuple[str, ...]
    masked: bool = True
    study: Study = NO_STUDY  # as its file has it

    def __post_init__(self) -> None:
        if len(set(self.sites)) != len(self.sites) or not 0 < len(self.sites) <= MAX_SITES:
            raise SettingsError(f"A job takes from 1 to {MAX_SITES:,} sites, each named once.")

    @property
    def terms(self) -> JobTerms:
        terms = JobTerms.of(self.settings, self.sites, None, masked=self.masked)
        kind = outcome_columns(self.outcome).kind
        return replace(terms, base_share=self.base_share, delivery=self.delivery.__name__, outcome=kind)

    @property
    def given(self) -> PublicSchema:
        return self.study.completed(self.outcome).given()

    def runner(self, min_sites: int | None, saved: Result | None) -> Runner[Result]:
        """The coordinator's part. `saved` is the result of an earlier job, if this one works on that."""
        raise NotImplementedError

    def policy_for(self, policy: Policy) -> Policy:
        """What a site's owner allows in this kind of job."""
        return policy

    def require_consent(self, policy: Policy, has_test_rows: bool) -> None:
        """The part of `check` that differs between kinds of job."""
        if self.terms.budget is None:
            policy.require_exact()

    def check(self, policy: Policy, account: Account, has_test_rows: bool) -> None:
        """At a site: refuse at once what would be refused later. Each request is still checked when it comes."""
        settings, terms = self.settings, self.terms
        require_kept(self.study, settings, self.masked, terms.subject == "cohort")
        policy.require_terms(terms)
        self.require_consent(policy, has_test_rows)
        policy.require_cover(len(self.sites) if self.masked else 1)
        policy.require_floor(min(terms.floor, settings.label_floor or terms.floor))
        if terms.budget is not None:
            account.require_room(terms.cost, policy.limit)
        if terms.has_epsilon and not self.given.features():  # otherwise errors would reveal the columns
            raise Refusal("With epsilon, give a --study file that lists the features, and the type of each.")

    def as_dict(self) -> dict[str, Any]:
        """In built-in types, as it is sent and stored."""
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self))
