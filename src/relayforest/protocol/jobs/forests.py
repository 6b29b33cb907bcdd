"""The jobs that end in a forest: training one, and scoring a saved one."""

from dataclasses import replace
from typing import ClassVar, Self

import msgspec

from relayforest.diagnostics.mismatches import THOROUGH, mismatches, notice_mismatches
from relayforest.diagnostics.withheld import notice_withheld
from relayforest.errors import notice
from relayforest.forest.file import to_bytes
from relayforest.forest.forest import Forest
from relayforest.protocol.evaluation.validation import check_scheme
from relayforest.protocol.jobs.job import Delivery, Job
from relayforest.protocol.jobs.runner import ForestRunner
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.site import Site
from relayforest.settings import Settings
from relayforest.study.folds import ValidationScheme
from relayforest.study.rules import RULES, ColumnRules


class HandOver(Delivery, frozen=True, eq=False):
    discloses: ClassVar[str] = "Only that the finished model has arrived."
    noun, suffix = "model", ".forest"

    result: Forest

    def file_content(self) -> bytes:
        return to_bytes(self.result)

    def corrected(self, site: str, rules: ColumnRules) -> Self:
        forest, others = self.result, {name: own for name, own in self.result.rules.sites.items() if name != site}
        sites = others | {name: own for name, own in rules.sites.items() if name == site}
        own = msgspec.structs.replace(forest.rules, sites=sites).for_model(forest.schema)
        if own.sites == forest.rules.sites:
            return self
        notice(f"This site's copy of the model has its own [sites.{site}] rules, which the coordinator's study lacks.")
        return type(self)(forest.without_sections(RULES).with_rules(own))

    def review(self, site: Site) -> None:
        if site.terms.budget is not None:
            notice_withheld(self.result.schema, [site.rows], site.policy.floor)
        notice_mismatches(mismatches(self.result, {"": site.rows}, THOROUGH), most=None)


class _ForestJob(Job[Forest], frozen=True):
    delivery = HandOver

    subgroup: str | None = None  # a column by which scores are grouped, if not the study's

    def runner(self, min_sites: int | None, saved: Forest | None) -> ForestRunner:
        return ForestRunner(
            self.terms, self.settings, self.given, subgroup=self.subgroup, min_sites=min_sites, saved=saved
        )

    def require_scoring_columns(self, policy: Policy) -> None:
        if subgroup := self.subgroup or self.study.rules.subgroup:
            policy.require_subgroup(subgroup)
        if against := self.study.rules.against:
            policy.require_against(against)


class TrainingJob(_ForestJob, frozen=True):
    design: ValidationScheme | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.design is not None:
            check_scheme(self.design, len(self.sites), self.settings.exchanges)

    @property
    def terms(self) -> JobTerms:
        return replace(super().terms, design=self.design)

    def require_consent(self, policy: Policy, has_test_rows: bool) -> None:
        super().require_consent(policy, has_test_rows)
        if has_test_rows or self.design:
            self.require_scoring_columns(policy)


class ScoringJob(_ForestJob, frozen=True, kw_only=True):
    """It adds no noise and spends nothing. A site consents by offering test rows."""

    scored: str  # the fingerprint of the saved model

    @property
    def terms(self) -> JobTerms:
        exact = Settings(min_samples_leaf=self.settings.min_samples_leaf, exact=True)
        return JobTerms.of(exact, self.sites, None, masked=self.masked)

    def require_consent(self, policy: Policy, has_test_rows: bool) -> None:
        if has_test_rows:
            self.require_scoring_columns(policy)
