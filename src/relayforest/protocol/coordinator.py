"""The coordinator: asks the sites round by round, and returns the forest. It holds no rows and does no I/O."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from relayforest.data.conventions import CONVENTIONS, merged
from relayforest.data.schema import Schema
from relayforest.errors import SettingsError
from relayforest.forest.calibration import CALIBRATION
from relayforest.forest.forest import Forest
from relayforest.forest.record import RECORD, TrainingRecord
from relayforest.protocol.evaluation.out_of_bag.importances import MeasureImportances
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.agreement import columns_and_classes, require_declared
from relayforest.protocol.schema.columns import Agreed
from relayforest.protocol.schema.edges import exact_edges
from relayforest.protocol.schema.level_counts import CountClasses, count_levels
from relayforest.protocol.schema.paid_names import select_levels
from relayforest.protocol.schema.survey import Survey, survey_again, survey_on_a_grid
from relayforest.protocol.spending import Spending
from relayforest.protocol.training.batches import Grower
from relayforest.protocol.training.defaults import class_scale, positive_class, resolve, resolved_vote
from relayforest.protocol.training.modes import EXACT, NOISY
from relayforest.protocol.training.notices import notice_unnamed_classes, notice_weak_results
from relayforest.protocol.training.pipeline import fit_forest, has_spare_trip
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.training.regression.formula.coding import formula_columns, formula_design
from relayforest.protocol.training.warm import kept_schema, require_same_unit
from relayforest.settings import DEFAULT_FLOOR, LEAST_FORMULA_EXCHANGES, Settings
from relayforest.study.folds import SCORING_TRIPS
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD, Workers

_VALIDATED_FORMULA = LEAST_FORMULA_EXCHANGES + SCORING_TRIPS


def seeded(settings: Settings) -> Settings:
    """The settings with a seed, drawn now if they have none. It orders the trees' visits, and never seeds noise."""
    return settings if settings.random_state is not None else replace(settings, random_state=secrets.randbits(63))


class Coordinator:
    """`run` is deterministic: the same replies lead to the same requests, so a journal of replies is a checkpoint.

    Trees with counted votes are grown `batch_size` at a time, which bounds the sites' memory and does not change the
    model. `start` is a model to add trees to.
    """

    def __init__(
        self,
        federation: Federation,
        settings: Settings,
        given: PublicSchema,
        *,
        batch_size: int | None = None,
        start: Forest | None = None,
        workers: Workers = ONE_THREAD,
    ) -> None:
        self._federation, self._settings, self._given = federation, seeded(settings), given
        self._batch_size, self._workers = batch_size, workers
        self._start = start and start.without_sections(CALIBRATION)  # or it would be added into the votes
        self._spending, self._vote = Spending(federation), resolved_vote(settings, federation, given.kind)
        self._least_rows = 1 if federation.alone and not federation.rho else federation.terms.floor
        self._naming_floor = DEFAULT_FLOOR if self._least_rows == 1 else max(federation.terms.floor, DEFAULT_FLOOR)
        self.stage, self.done = "Agreeing on columns", 0.0  # for a progress bar; `done` goes from 0 to 1

    def run(self, columns: Agreed | None = None) -> Steps[Forest]:
        """`columns` are those that were agreed on already."""
        agreed = formula_columns(self._settings, self._given, columns or (yield from self.columns()))
        agreed = yield from self._with_levels(agreed)
        if self._start is not None:
            schema = kept_schema(self._start, self._given.schema(agreed.features, agreed.classes), self._given.rules)
            require_same_unit(self._start, agreed.unit)
            agreed = agreed._replace(features=list(schema.features), classes=schema.classes)
        if self._settings.oblique > sum(feature.kind != "text" for feature in agreed.features):
            raise SettingsError(f"Oblique splits of {self._settings.oblique} features need as many numeric columns.")
        self.stage = "Agreeing on bins"
        forest = yield from self._fitted(agreed) if self._vote == "fitted" else self._counted(agreed)
        conventions = merged([agreed.conventions, *([self._start.trained.conventions] if self._start else [])])
        forest, rules = forest.with_section(CONVENTIONS, conventions) if conventions else forest, self._given.rules
        return forest.with_rules(structs.replace(rules, optional=tuple(sorted({*rules.optional, *agreed.lacked}))))

    def columns(self) -> Steps[Agreed]:
        """The columns and the classes."""
        if self._federation.terms.few_trips:
            return self._declared()
        return (yield from columns_and_classes(self._spending, self._given, self._least_rows, self._naming_floor))

    def _with_levels(self, agreed: Agreed) -> Steps[Agreed]:
        """With noise, a level that is not declared costs privacy budget."""
        federation, floor = self._federation, self._naming_floor
        if federation.terms.few_trips:
            return agreed
        if not federation.rho:
            return agreed._replace(features=(yield from count_levels(federation, agreed.features, floor)))
        return agreed if self._start else (yield from select_levels(self._spending, agreed, floor))

    def _declared(self) -> Agreed:
        """With `exchanges`, no trip is spent on names."""
        settings, given = self._settings, self._given
        if self._vote != "fitted" or self._start or settings.oob_score:
            raise SettingsError("exchanges goes only with fitted votes, and not with a warm start or oob_score.")
        if settings.formula and self._federation.terms.design and (settings.exchanges or 0) < _VALIDATED_FORMULA:
            raise SettingsError(f"With a formula, a validation needs at least {_VALIDATED_FORMULA} exchanges.")
        return require_declared(given)

    def _fitted(self, agreed: Agreed) -> Steps[Forest]:
        federation, settings, start = self._federation, self._settings, self._start
        is_final, horizons = federation.held_out is None, self._given.rules.horizons  # a fold's model is not kept
        if is_scored := settings.oob_score and is_final:
            from relayforest.protocol.evaluation import set_aside  # so that a plain fit does not wait for the metrics

            yield from set_aside.require_scorable(federation, start, horizons)
        mode = NOISY if federation.rho else EXACT
        take_survey: Callable[..., Steps[Survey]] = survey_again if start else mode.survey
        if settings.exchanges:
            take_survey = partial(survey_on_a_grid, has_spare_trip=has_spare_trip(settings, federation))
        survey = yield from take_survey(self._spending, self._given, agreed, self._naming_floor)
        survey = survey._replace(schema=self._with_positive(survey.schema, survey.class_rows))
        scale = class_scale(settings, survey.schema.classes, survey.class_rows)
        plan = resolve(settings, federation, self._vote, agreed.weighted, survey.n_rows, survey.n_events)
        self.stage = "Fitting"
        design = formula_design(settings, self._given, survey, not is_final) if settings.formula and not start else None
        fitted = yield from fit_forest(
            mode, self._spending, survey, plan, design, start, self._workers, partial(setattr, self, "done")
        )
        if is_final:
            notice_weak_results(survey, fitted.stages)
        if is_final and not federation.simulated:  # a simulation gives a fuller notice
            notice_unnamed_classes(survey)
        record = self._record(plan, survey.n_rows, survey.shares)
        record = structs.replace(record, rounds=fitted.rounds, rounds_kept=fitted.rounds_kept, stages=fitted.stages)
        votes = fitted.votes.stated(agreed.unit, self._given.rules.outcome_range)
        forest = Forest(survey.schema, fitted.trees, votes, scale, self._n_sites(), settings)
        forest = forest.with_section(RECORD, record)
        return (yield from set_aside.with_set_aside_metrics(federation, forest, horizons)) if is_scored else forest

    def _counted(self, agreed: Agreed) -> Steps[Forest]:
        federation, settings, start, floor = self._federation, self._settings, self._start, self._naming_floor
        class_rows = yield from federation.dense_total(CountClasses(agreed.classes, self._least_rows))
        scale = class_scale(settings, agreed.classes, class_rows)
        features = agreed.features if start else (yield from exact_edges(federation, agreed.features, floor))
        schema = self._with_positive(self._given.schema(features, agreed.classes), class_rows)
        self.stage, n_rows = "Growing trees", max(int(class_rows.sum()), 1)
        plan = resolve(settings, federation, self._vote, agreed.weighted, n_rows)
        grower = Grower(federation, schema, plan, self._batch_size, partial(setattr, self, "done"), start)

        def forest_of(n_trees: int) -> Steps[Forest]:
            trees, votes = yield from grower.up_to(n_trees)
            return Forest(schema, trees, votes, scale, self._n_sites(), settings)

        if settings.needs_out_of_bag:
            # Here, so that a plain fit does not wait for the metrics' code.
            from relayforest.protocol.evaluation.out_of_bag.examiner import grow_with_out_of_bag

            forest = yield from grow_with_out_of_bag(federation, plan, grower, forest_of)
        else:
            forest = yield from forest_of(settings.n_trees)
        record, n_old = self._record(plan, n_rows, class_rows / n_rows), len(start.trees) if start else 0
        if federation.alone and plan.bootstrap and federation.held_out is None and len(forest.trees) > n_old:
            found = yield from federation.ask_all(MeasureImportances(Batch(schema, plan, forest.trees), n_old))
            record = structs.replace(record, importances=found[federation.sites[0]])
        return forest.with_section(RECORD, record)

    def _with_positive(self, schema: Schema, class_rows: np.ndarray) -> Schema:
        if self._start is not None:
            schema = self._start.schema
        if not self._given.kind.predicts_classes or (schema.positive is not None and self._settings.positive is None):
            return schema
        return structs.replace(schema, positive=positive_class(self._settings, schema.classes, class_rows))

    def _n_sites(self) -> int:
        return max(len(self._federation.sites), self._start.n_sites if self._start else 0)

    def _record(self, plan: Plan, n_rows: float, shares: np.ndarray) -> TrainingRecord:
        terms, before = self._federation.terms, self._start and self._start.record
        return TrainingRecord(
            exact=terms.budget is None,
            vote=plan.vote,
            floor=plan.floor,
            simulated=terms.simulated,
            masked=terms.masked,
            bootstrap=plan.bootstrap and terms.budget is None,
            seeded_trial=terms.seeded_trial or bool(before and before.seeded_trial),
            epsilon=terms.budget.epsilon if terms.budget else None,
            delta=terms.budget.delta if terms.budget else None,
            job_epsilon=terms.spent.epsilon if terms.spent and terms.design else None,
            names_paid=terms.has_epsilon,
            levels_paid=terms.budget is not None and (not before or before.levels_paid),
            runs=before.runs + 1 if before else 1,
            spent={step: round(share, 4) for step, share in self._spending.shares.items()},
            rows=round(n_rows),
            shares=tuple(shares.tolist()),
            set_aside=plan.set_aside,
        )
