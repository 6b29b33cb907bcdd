"""The coordinator's part in a job, from its first request to its result, in a simulation or between real parties."""

from typing import Generic

from relayforest.errors import DataError, SettingsError, notice
from relayforest.forest.forest import LOST_SITES, Forest
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.federation import Federation, SumBlocked
from relayforest.protocol.messages import Result, Steps
from relayforest.protocol.policy import JobTerms
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD, Workers

# Masks and scores are imported where they are needed, so that a plain fit does not wait for cryptography and SciPy.

_NO_TRIP_FOR_SCORES = "--exchanges leaves no trip for scoring test rows. Score the model in a job with --score."


class Runner(Generic[Result]):
    """The same replies must lead to the same requests. With `min_sites`, it goes on while so many sites are left."""

    def __init__(self, terms: JobTerms, min_sites: int | None = None) -> None:
        kind = Federation
        if terms.masked:
            from relayforest.protocol.masks.federation import MaskedFederation as kind
        self.federation = kind(terms.sites, min_sites, terms)

    def progress(self) -> tuple[str, float]:
        """The stage, and the fraction that is done."""
        return "Starting", 0.0

    def steps(self) -> Steps[Result]:
        raise NotImplementedError


class ForestRunner(Runner[Forest]):
    """Trains and validates a forest, or takes a `saved` one, and scores it on the sites' test rows.

    The settings must have a seed. `start` is a model to add to. Scores are grouped by the column `subgroup`, or else
    by that of the `given` rules, which also name any existing score.
    """

    def __init__(
        self,
        terms: JobTerms,
        settings: Settings,
        given: PublicSchema,
        *,
        subgroup: str | None = None,
        min_sites: int | None = None,
        batch_size: int | None = None,
        start: Forest | None = None,
        saved: Forest | None = None,
        workers: Workers = ONE_THREAD,
    ) -> None:
        super().__init__(terms, min_sites)
        self._settings, self._given, self._subgroup = settings, given, subgroup or given.rules.subgroup
        self._batch_size, self._start, self._saved, self._workers = batch_size, start, saved, workers
        self._trainings: list[Coordinator] = []  # the model's, and then those of a validation
        self._is_scoring = False

    def progress(self) -> tuple[str, float]:
        if self._is_scoring:
            return "Scoring test rows", 1.0
        if not self._trainings:
            return super().progress()
        done = sum(one.done for one in self._trainings) / (1 + len(self.federation.terms.folds))
        is_validating = any(one.done for one in self._trainings[1:])
        return "Fitting and validating" if is_validating else self._trainings[0].stage, done

    def steps(self) -> Steps[Forest]:
        federation = self.federation
        forest = self._saved or (yield from self._validated())
        if federation.lost and not self._saved:
            forest = forest.with_section(LOST_SITES, sorted(federation.lost))
        return forest if federation.simulated else (yield from self._scored(forest))

    def _coordinator_for(self, given: PublicSchema) -> Coordinator:
        coordinator = Coordinator(
            self.federation,
            self._settings,
            given,
            batch_size=self._batch_size,
            start=self._start,
            workers=self._workers,
        )
        self._trainings.append(coordinator)
        return coordinator

    def _validated(self) -> Steps[Forest]:
        if (design := self.federation.terms.design) is None:
            return self._coordinator_for(self._given).run()
        from relayforest.protocol.evaluation.validation import check_scheme, validated

        check_scheme(design, len(self.federation.sites), self._settings.exchanges)
        return validated(self.federation, design, self._coordinator_for, self._given, self._subgroup)

    def _scored(self, forest: Forest) -> Steps[Forest]:
        """The forest with the metrics of the test rows that sites offer, if any do."""
        from relayforest.evaluation.results import TEST
        from relayforest.protocol.evaluation.scores import Score, evaluate_at_sites

        federation, forest, evaluation = self.federation, forest.without_sections(TEST), None
        federation.readmit()
        self._is_scoring = True
        try:
            if federation.terms.few_trips and federation.may_have("test rows"):
                notice(_NO_TRIP_FOR_SCORES)
            elif federation.may_have("test rows"):
                score = Score((forest,), federation.terms.floor, self._subgroup)
                evaluation = yield from evaluate_at_sites(federation, score, against=self._against(forest))
        except SumBlocked as blocked:
            if self._saved:
                raise
            notice(f"The test rows are not scored. {blocked}")
        if self._saved and not evaluation:
            raise DataError("No site's test rows could be scored. Sites offer them with --test FILE.")
        return forest.with_section(TEST, evaluation) if evaluation else forest

    def _against(self, forest: Forest) -> str | None:
        """A model that has just been trained must not be lost for the sake of a comparison."""
        if (against := self._given.rules.against) and not self._saved:
            try:
                forest.kind.evaluator.require_comparable(len(forest.schema.classes))
            except SettingsError as error:
                notice(f"No test rows are compared with {against!r}. {error}")
                return None
        return against
