"""The job that describes the cohort."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from relayforest.cohort.checks import notice_codes, notice_units, own_units
from relayforest.cohort.people import with_outcome
from relayforest.cohort.results import Cohort
from relayforest.errors import Refusal, listed, notice
from relayforest.outcomes import kind_named
from relayforest.protocol.cohort.budget import COHORT_SHARE
from relayforest.protocol.cohort.steps import CohortRunner
from relayforest.protocol.jobs.job import Delivery, Job
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.site import Site
from relayforest.settings import DEFAULT_FLOOR, Settings
from relayforest.study.public import PublicSchema
from relayforest.study.study import Study


class DeliverCohort(Delivery, frozen=True, eq=False):
    discloses: ClassVar[str] = "Only that the description of the cohort has arrived."
    noun, suffix = "cohort", ".csv"

    result: Cohort

    def check(self) -> None:
        for sizes in self.result.sizes.values():
            sizes.check()

    def file_content(self) -> bytes:
        return self.result.as_csv()

    def review(self, site: Site) -> None:
        cohort, rows = self.result, with_outcome(site.rows)
        findings = own_units(site.name, rows, cohort.sizes, cohort.outcome.label, kind_named(site.terms.outcome))
        told = {one.column for one in cohort.findings if one.site == site.name}
        notice_units(findings, is_own=True)
        if untold := [repr(one.column) for one in findings if one.column not in told]:
            notice(
                f"The coordinator has not been told of {listed(untold)}. If the unit is wrong, so is the cohort, "
                "until the coordinator describes it again with --restart."
            )
        notice_codes(cohort, rows, None)


def cohort_terms(
    study: Study, settings: Settings, sites: Iterable[str], *, masked: bool = False, simulated: bool = False
) -> JobTerms:
    """`settings` are as `Study.cohort_settings` gives them."""
    terms = JobTerms.of(settings, sites, None, masked=masked, simulated=simulated)
    return replace(
        terms,
        has_epsilon=terms.has_epsilon or (study.settings.get("epsilon") is not None and not simulated),
        floor=settings.min_samples_leaf if isinstance(settings.min_samples_leaf, int) else DEFAULT_FLOOR,
        few_trips=PublicSchema(rules=study.rules).features() is not None,
        base_share=COHORT_SHARE,
        delivery=DeliverCohort.__name__,
        outcome=study.rules.kind,
        subject="cohort",
    )


class CohortJob(Job[Cohort], frozen=True):
    delivery = DeliverCohort

    @property
    def terms(self) -> JobTerms:
        return cohort_terms(self._study, self.settings, self.sites, masked=self.masked)

    @property
    def given(self) -> PublicSchema:
        return self._study.given()

    @property
    def _study(self) -> Study:
        return self.study.for_cohort().completed(self.outcome)

    def runner(self, min_sites: int | None, saved: Cohort | None) -> CohortRunner:
        return CohortRunner(self.terms, self._study, self.given, min_sites)

    def policy_for(self, policy: Policy) -> Policy:
        """No request of this job but the cohort's own is answered, so a consent to those reaches no further."""
        return replace(policy, exact=policy.exact or policy.exact_cohort)

    def require_consent(self, policy: Policy, has_test_rows: bool) -> None:
        if self.terms.budget is None and not policy.exact:
            raise Refusal(
                "The cohort is to be exact. The coordinator then sees every cell, even that of one person, and only "
                "the page and the CSV hide small ones. A site consents to that alone with exact_cohort = true in the "
                "study file, or to any exact job with --allow-exact."
            )
