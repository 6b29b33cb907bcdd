"""A job across real sites: what the coordinator announces, whether a site agrees, and the steps that follow."""

import warnings
from typing import ClassVar

import msgspec

from relayforest.errors import DataError, Notice, SettingsError
from relayforest.forest.forest import LOST_SITES, Forest
from relayforest.metrics.evaluation import TEST
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.evaluation.scores import Score, evaluate_at_sites
from relayforest.protocol.evaluation.validation import Validation, check_design
from relayforest.protocol.federation import Federation, SumBlocked
from relayforest.protocol.folds import Design
from relayforest.protocol.masking import MaskedFederation
from relayforest.protocol.messages import Request, Steps
from relayforest.protocol.policy import Basis, JobTerms, Policy
from relayforest.protocol.site import Site
from relayforest.protocol.study import NO_STUDY, Study
from relayforest.protocol.study_terms import require_kept
from relayforest.settings import DEFAULT_FLOOR, Settings


class Job(msgspec.Struct, frozen=True):
    """All that decides what the coordinator asks, apart from the replies. A run resumes only with an equal job."""

    label: str
    settings: Settings
    sites: tuple[str, ...]
    subgroup: str | None = None  # a column by which test rows are scored
    masked: bool = True
    study: Study = NO_STUDY  # as its file has it
    design: Design | None = None
    id_column: str | None = None
    scored: str | None = None  # the fingerprint of a saved model, if the job only scores that

    def __post_init__(self) -> None:
        if self.design is not None:
            check_design(self.design, len(self.sites))
        if self.scored and (self.design or self.settings.epsilon):
            raise SettingsError("--score trains nothing and adds no noise, so it takes neither --validate nor epsilon.")

    @property
    def terms(self) -> JobTerms:
        if self.scored:
            return JobTerms(self.sites)
        return JobTerms.of(self.settings, self.sites, self.design)

    @property
    def n_hiding(self) -> int:
        """The sites in each total that the coordinator sees."""
        return len(self.sites) if self.masked else 1


def check_job(job: Job, policy: Policy) -> None:
    """Refuse at once what would be refused later. Each request is still checked, whatever the job said."""
    settings = job.settings
    require_kept(job.study, settings, job.masked)
    policy.require_terms(job.terms)
    policy.require_cover(job.n_hiding)
    if job.terms.budget is None and not job.scored:
        policy.require_exact()
    floor = settings.min_samples_leaf if isinstance(settings.min_samples_leaf, int) else DEFAULT_FLOOR
    policy.require_floor(min(floor, settings.label_floor or floor))


class JobRunner:
    """The coordinator's part in a job whose settings have a seed. Like `Coordinator.run`, it is deterministic."""

    def __init__(self, job: Job, min_sites: int | None = None, saved: Forest | None = None) -> None:
        """`saved` is the model of a job that only scores."""
        self.job, self.federation = (
            job,
            (MaskedFederation if job.n_hiding > 1 else Federation)(job.sites, min_sites, job.terms),
        )
        self._coordinator = Coordinator(self.federation, job.settings, job.study.completed(job.label).given())
        self._training = Validation(self._coordinator, job.design, job.subgroup) if job.design else self._coordinator
        self._saved = saved

    def progress(self) -> tuple[str, float]:
        """The stage, and the share that is done."""
        return self._training.stage, self._training.done

    def steps(self) -> Steps[Forest]:
        coordinator, federation = self._coordinator, self.federation
        forest = self._saved.without_sections(TEST) if self._saved else (yield from self._training.run())
        if federation.lost and not self._saved:
            forest = forest.with_section(LOST_SITES, sorted(federation.lost))
        federation.readmit()
        coordinator.stage, coordinator.done = "Scoring test rows", 1.0
        score = Score((forest,), coordinator.floor, self.job.subgroup)
        try:
            evaluation = yield from evaluate_at_sites(federation, score)
        except SumBlocked:
            text = "The test rows are not scored: a total without the lost site would give its scores away."
            warnings.warn(text, Notice, stacklevel=2)
            return forest
        if self._saved and not evaluation:
            raise DataError("No site's test rows could be scored. Sites offer them with --test FILE.")
        return forest.with_section(TEST, evaluation) if evaluation else forest


class HandOver(Request, frozen=True, eq=False):
    """The finished model, for the site to keep. It ends the job."""

    discloses: ClassVar[str] = "Only that the finished model has arrived."
    basis: ClassVar[Basis] = "free"

    forest: Forest

    def answer(self, site: Site) -> None:
        pass
