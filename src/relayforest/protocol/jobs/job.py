"""A job across real sites: what the coordinator announces, whether a site agrees, and the steps that follow."""

from typing import ClassVar

import msgspec

from relayforest.errors import Refusal, SettingsError
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_SITES
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.privacy.account import Account
from relayforest.protocol.evaluation.validation import check_design
from relayforest.protocol.jobs.runner import JobRunner
from relayforest.protocol.messages import Request
from relayforest.protocol.policy import Basis, JobTerms, Policy
from relayforest.protocol.site import Site
from relayforest.settings import Settings
from relayforest.study.agreement import require_kept
from relayforest.study.folds import Design
from relayforest.study.public import PublicSchema
from relayforest.study.study import NO_STUDY, Study


class Job(msgspec.Struct, frozen=True):
    """All that decides what the coordinator asks, apart from the replies. A run resumes only with an equal job."""

    outcome: OutcomeColumns | str  # a plain name is that of a column of classes
    settings: Settings
    sites: tuple[str, ...]
    subgroup: str | None = None  # a column by which test rows are scored
    masked: bool = True
    study: Study = NO_STUDY  # as its file has it
    design: Design | None = None
    scored: str | None = None  # the fingerprint of a saved model, if the job only scores that

    def __post_init__(self) -> None:
        if len(set(self.sites)) != len(self.sites) or not 0 < len(self.sites) <= MAX_SITES:
            raise SettingsError(f"A job takes from 1 to {MAX_SITES:,} sites, each named once.")
        if self.design is not None:
            check_design(self.design, len(self.sites))
        if self.design is not None and self.terms.few_trips:
            raise SettingsError("Validation trains several times, which --exchanges has no trips for. Give only one.")
        if self.scored and (self.design or self.settings.epsilon):
            raise SettingsError("--score trains nothing and adds no noise, so it takes neither --validate nor epsilon.")

    @property
    def terms(self) -> JobTerms:
        """A job that only scores adds no noise."""
        settings = (
            Settings(min_samples_leaf=self.settings.min_samples_leaf, exact=True) if self.scored else self.settings
        )
        return JobTerms.of(settings, self.sites, self.design, masked=self.masked)

    @property
    def given(self) -> PublicSchema:
        return self.study.completed(self.outcome).given()

    def runner(self, min_sites: int | None = None, saved: Forest | None = None) -> JobRunner:
        """The coordinator's part. `saved` is the model of a job that only scores."""
        return JobRunner(
            self.terms, self.settings, self.given, subgroup=self.subgroup, min_sites=min_sites, saved=saved
        )


def check_job(job: Job, policy: Policy, account: Account) -> None:
    """Refuse at once what would be refused later. Each request is still checked, whatever the job said."""
    settings, terms = job.settings, job.terms
    require_kept(job.study, settings, job.masked)
    policy.require_terms(terms)
    if terms.budget is None and not job.scored:
        policy.require_exact()
    policy.require_cover(len(job.sites) if job.masked else 1)
    policy.require_floor(min(terms.floor, settings.label_floor or terms.floor))
    if terms.budget is not None:
        account.require_room(terms.cost, policy.limit)
    if terms.has_epsilon and not job.given.features():  # or else errors would tell of the columns
        raise Refusal("With epsilon, give a --study file that lists the features, and the type of each.")


class HandOver(Request, frozen=True, eq=False):
    """The finished model, for the site to keep. It ends the job."""

    discloses: ClassVar[str] = "Only that the finished model has arrived."
    basis: ClassVar[Basis] = "free"

    forest: Forest

    def answer(self, site: Site) -> None:
        pass
