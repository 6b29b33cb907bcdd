"""A trained forest, and how it turns rows into predictions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import structs

from relayforest.data.binning import bin_rows, binned
from relayforest.data.conventions import CONVENTIONS, NO_CONVENTIONS, Conventions, Trained
from relayforest.data.schema import MISSING_BIN, Schema
from relayforest.data.table import Numbers, Table
from relayforest.errors import ModelFileError, SettingsError
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.equation import Equation
from relayforest.forest.estimates import Estimates
from relayforest.forest.fitted import FittedVotes, Rounded, Scorer
from relayforest.forest.formula_design import notice_filled
from relayforest.forest.linear import Coefficient
from relayforest.forest.record import RECORD, TrainingRecord
from relayforest.forest.votes import Votes
from relayforest.io.frames import as_trained
from relayforest.outcomes import kind_named, require_option
from relayforest.outcomes.classes.model import Classes
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.outcomes.kind import OutcomeKind
from relayforest.outcomes.model import Outcome, row_totals
from relayforest.outcomes.outputs import Outputs, Predicted, checked_level
from relayforest.packing import pack, unpack
from relayforest.settings import Settings
from relayforest.study.rules import NO_RULES, RULES, ColumnRules, count_breaches, notice_breaches
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.binned import Binned
from relayforest.trees.nodes import Trees
from relayforest.trees.vote import LeafValues, add_votes, leaf_values_of

Section = TypeVar("Section")

TITLE = "title"  # the section with that of its study
LOST_SITES = "lost sites"  # the section that names the sites that did not stay to the end of training

_LEAST_VISITS = 20_000  # Fewer rows times trees are not worth another thread.
_SHARE_BYTES = 600_000  # A block of rows and totals of this size stays in the processor's cache.


@dataclass(frozen=True, eq=False)
class Forest:
    schema: Schema
    trees: Trees
    votes: Votes | FittedVotes  # counted in each leaf, as in the classic method, or fitted
    class_scale: np.ndarray  # float64: multiplies each class's odds
    n_sites: int
    settings: Settings
    power: float = 1.0  # to which the scaled totals of counted votes are raised; other than 1 only in format 1
    sections: Mapping[str, bytes] = field(default_factory=dict)  # optional parts, each packed by itself
    chosen_positive: int | None = None  # by one command, for what it shows; the file does not hold it

    def section(self, name: str, kind: type[Section]) -> Section | None:
        try:
            return unpack(self.sections[name], kind) if name in self.sections else None
        except ValueError as error:
            raise ModelFileError(f"The model's section {name!r} is damaged: {error}.") from None

    def with_section(self, name: str, value: object) -> Self:
        return replace(self, sections={**self.sections, name: pack(value)})

    def without_sections(self, *names: str) -> Self:
        return replace(self, sections={name: value for name, value in self.sections.items() if name not in names})

    @cached_property
    def rules(self) -> ColumnRules:
        """What the study said about the columns. False if there was none."""
        return self.section(RULES, ColumnRules) or NO_RULES

    @property
    def title(self) -> str | None:
        return self.section(TITLE, str)

    @property
    def outcome_columns(self) -> OutcomeColumns:
        """As the training files had them."""
        return self.rules.outcome or OutcomeColumns.of_model(self.schema)

    def with_rules(self, rules: ColumnRules) -> Self:
        return self.with_section(RULES, rules.for_model(self.schema)) if rules else self

    @cached_property
    def trained(self) -> Trained:
        """What decides how the cells of new rows are read."""
        levels = {self.schema.label.casefold(): self.schema.classes}
        levels |= {one.name.casefold(): one.levels for one in self.schema.features if one.kind == "text"}
        return Trained(
            self.section(CONVENTIONS, Conventions) or NO_CONVENTIONS,
            levels,
            {name.casefold() for name in self.schema.names},
        )

    @cached_property
    def calibration(self) -> Calibration | None:
        return self.section(CALIBRATION, Calibration)

    @property
    def positive(self) -> int | None:
        """Of two classes, the position of the one that all results speak of. In format 1 none was named."""
        if self.chosen_positive is None and self.calibration and self.n_predictions == 2:
            return self.calibration.positive
        return self.schema.positive if self.chosen_positive is None else self.chosen_positive

    @property
    def threshold(self) -> float | None:
        """Of two classes, the risk of the positive one at which the predicted class changes."""
        if (found := self.calibration) is None or found.threshold is None:
            return 0.5 if self.n_predictions == 2 else None
        return found.threshold if found.positive == self.positive else float(1 - Decimal(repr(found.threshold)))

    @cached_property
    def record(self) -> TrainingRecord | None:
        """None for a model of format 1."""
        return self.section(RECORD, TrainingRecord)

    @property
    def is_unproven(self) -> bool:
        """Whether its fit could not show that it predicts better than a constant."""
        return bool(self.record and self.record.stages and not self.record.stages.beats_constant)

    @property
    def has_fitted_votes(self) -> bool:
        """Fitted votes depend on each other, so what holds for independent trees does not hold for them."""
        return isinstance(self.votes, FittedVotes)

    @property
    def counted_votes(self) -> Votes:
        assert isinstance(self.votes, Votes)
        return self.votes

    @cached_property
    def fitted_votes(self) -> FittedVotes:
        """With any calibration of a number or a time to an event in them."""
        assert isinstance(self.votes, FittedVotes)
        return self.votes if self.calibration is None else self.calibration.applied_to(self.votes)

    @property
    def equation(self) -> Equation | None:
        """The regression as it was fitted, if it has a formula."""
        return self.votes.equation if isinstance(self.votes, FittedVotes) else None

    @property
    def n_trees(self) -> int:
        """A regression alone has none, though `trees` holds a bare root for it."""
        return len(self.trees) if self.settings.n_estimators != 0 else 0

    @property
    def kind(self) -> OutcomeKind:
        return kind_named(self.schema.outcome)

    @property
    def outcome(self) -> Outcome:
        return self.fitted_votes.outcome if self.has_fitted_votes else Classes(len(self.schema.classes))

    @property
    def n_predictions(self) -> int:
        """The columns of `predict`."""
        return len(self.schema.classes) if self.kind.predicts_classes else 1

    def outputs(self, level: float | None = None, times: Any = None) -> Outputs:
        """Raises SettingsError for a choice that the model has no use for."""
        for option, called, value in ("level", "A level (--level)", level), ("times", "A list of times (--at)", times):
            if value is not None:
                require_option(self.kind, option, called)
        schema = structs.replace(self.schema, positive=self.positive)
        return self.kind.outputs(self.outcome, schema, self.rules.horizons, level, times)

    def risk_outputs(self, level: float, times: Any = None) -> Outputs:
        """With a confidence interval of each risk. `predicted` must then be asked for its errors."""
        if self.equation is None or self.n_trees or self.calibration:
            raise SettingsError(
                "An interval for a risk (--level) needs the errors of a regression alone, as it was fitted. Train with "
                "--formula and --trees 0, and do not calibrate; or leave the level out."
            )
        outputs = self.outputs(None, times)
        return type(outputs)(self.outcome, outputs.schema, outputs.horizons, checked_level(level), times)

    def linear_start(self) -> "Forest | None":
        """The regression with which the fit began, as a model of its own. None if the votes are not fitted."""
        if not isinstance(votes := self.votes, FittedVotes):
            return None
        intercepts, table = votes.linear.additive(self.schema)
        no_leaves = Rounded.of(np.zeros((1, len(intercepts))))
        alone = structs.replace(
            votes, outcome=votes.linear_outcome, intercepts=intercepts, bins=Rounded.of(table), leaves=no_leaves
        )
        return replace(self.without_sections(CALIBRATION), trees=Trees(1, self.trees.layout.width), votes=alone)

    @cached_property
    def estimates(self) -> Estimates | None:
        """Those of a formula, before any calibration."""
        return (
            Estimates(self.votes, self.schema, self.positive)
            if isinstance(self.votes, FittedVotes) and self.equation
            else None
        )

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """Those of the regression. With two classes they are log odds of the positive one."""
        if not isinstance(self.votes, FittedVotes):
            return []
        if self.estimates:
            return self.estimates.coefficients()
        outcome, schema = self.outcome, self.schema
        found = self.votes.linear.described(
            schema, [*schema.classes] if outcome.n_linear > 1 else [None], outcome.coefficient_scale
        )
        return [one._replace(estimate=-one.estimate) for one in found] if self.positive == 0 else found

    @cached_property
    def missing_shares(self) -> np.ndarray:
        """Of each feature's values in training, where the regression has a term for them; else 0."""
        shares = np.zeros(len(self.schema.features))
        if isinstance(self.votes, FittedVotes):
            design = self.votes.linear.design
            shares[design.features[design.bins == MISSING_BIN]] = design.centers[design.bins == MISSING_BIN].clip(0)
        return shares

    def typical_rows(self, n_rows: int) -> Binned:
        """Synthetic rows, always the same, in which each feature's bins have about their shares in training."""
        random, evenly = np.random.default_rng(0), (np.arange(n_rows) + 0.5) / n_rows
        shares = [
            np.append(missing, one.bin_shares()[1:] * (1 - missing))
            for one, missing in zip(self.schema.features, self.missing_shares, strict=True)
        ]
        bins = [random.permutation(own.cumsum().searchsorted(evenly)) for own in shares]
        return self.rows_in(np.array(bins, np.uint8))

    def rows_in(self, bins: np.ndarray) -> Binned:
        """Synthetic rows with these bins. A formula takes each number to have its bin's usual value."""
        rows = binned(self.schema, bins, oblique=self.settings.oblique > 0)
        return self.equation.design.with_bin_values(rows, self.schema) if self.equation else rows

    @property
    def has_noise(self) -> bool:
        return not self.record.exact if self.record else self.settings.epsilon is not None

    @property
    def is_private(self) -> bool:
        """Whether it has the privacy guarantee, which a seeded run lacks."""
        return self.has_noise and not (self.record and self.record.seeded_trial)

    @cached_property
    def leaf_values(self) -> LeafValues:
        votes = self.counted_votes
        return leaf_values_of(self.trees, len(self.schema.classes), votes.bounds(), votes.classes, votes.values)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.fitted_votes, self.schema, self.trees)

    @cached_property
    def prior(self) -> np.ndarray:
        """The total of all votes, which serves for a row on which every tree abstains."""
        totals = np.bincount(self.counted_votes.classes, self.counted_votes.values, len(self.schema.classes))
        return totals if totals @ self.class_scale > 0 else np.ones(len(totals))

    def bin(self, rows: Table | np.ndarray, workers: Workers = ONE_THREAD, *, quiet: bool = False) -> Binned:
        if self.rules or self.trained.conventions or isinstance(rows, Table):
            if not isinstance(rows, Table):
                rows = Table(dict(zip(self.schema.names, map(Numbers, rows.T), strict=True)), len(rows), "X")
            rows = self.prepared(rows)
            if self.rules and not quiet:
                notice_breaches(count_breaches(self.rules.breaches(rows)))
        found = bin_rows(self.schema, rows, workers, oblique=self.settings.oblique > 0, quiet=quiet)
        if self.equation:
            found = self.equation.design.with_values(found, rows, self.schema)
            notice_filled({} if quiet else self.count_filled(found))
        return found

    def count_filled(self, rows: Binned) -> dict[str, int]:
        """By column, the values for which a formula takes a typical one."""
        return self.equation.design.count_filled(rows, self.schema) if self.equation else {}

    def bin_together(self, tables: Iterable[Table], workers: Workers) -> Binned:
        """The rows of all tables, without notices."""
        parts = [self.bin(table, workers, quiet=True) for table in tables]
        bins, values = np.hstack([part.bins for part in parts]), np.hstack([part.values for part in parts])
        return Binned(bins, parts[0].standard, bins.shape[1], values)

    def prepared(self, table: Table) -> Table:
        """With its cells read as the training files' were, unless it comes from a file, and under the study's rules."""
        if table.conventions is None:
            as_written = set(self.rules.texts_to_read(True))
            kinds = {one.name: one.kind for one in self.schema.features if one.levels or len(one.edges)}
            table = as_trained(table, {name: kinds[name] for name in kinds if name not in as_written}, self.trained)
        return self.rules.apply(table)

    def scores(self, rows: Table | np.ndarray | Binned, workers: Workers = ONE_THREAD) -> np.ndarray:
        """Each row's fitted scores or, with counted votes, its total for each class."""
        width = self.outcome.n_outputs if self.has_fitted_votes else len(self.schema.classes)
        return self._in_parts(rows, workers, width, lambda scores: scores)

    def predictions_of(self, scores: np.ndarray) -> np.ndarray:
        """The one way from scores to predictions."""
        if not self.kind.predicts_classes:
            return self.outcome.predict(scores)
        scaled = (self.outcome.predict(scores) if self.has_fitted_votes else scores) * self.class_scale
        totals = row_totals(scaled)
        if not totals.all():
            scaled[totals == 0] = self.prior * self.class_scale
        if self.power != 1:
            scaled **= self.power
        scaled /= row_totals(scaled)[:, None].copy()
        return scaled if self.calibration is None else self.calibration.apply(scaled)

    def predict(self, rows: Table | np.ndarray | Binned, workers: Workers = ONE_THREAD) -> np.ndarray:
        """A probability for each class, or one column with the number or the risk."""
        return self._in_parts(rows, workers, self.n_predictions, self.predictions_of)

    def predicted(
        self, rows: Table | np.ndarray | Binned, workers: Workers = ONE_THREAD, with_errors: bool = False
    ) -> Predicted:
        rows = rows if isinstance(rows, Binned) else self.bin(rows, workers)
        values = self.predictions_of(scores := self.scores(rows, workers))
        errors = self.equation.errors(rows) if with_errors and self.equation else None
        return Predicted(self.outcome, self.schema.classes, scores, values, self.decide(values), errors)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The position of each row's predicted class."""
        return probabilities.argmax(axis=1) if self.calibration is None else self.calibration.decide(probabilities)

    def predict_classes(self, rows: Table | np.ndarray | Binned, workers: Workers = ONE_THREAD) -> np.ndarray:
        """As `decide`, without holding every row's probabilities at once."""
        found = self._in_parts(rows, workers, 1, lambda scores: self.decide(self.predictions_of(scores))[:, None])
        return found[:, 0].astype(np.intp)

    def _in_parts(
        self, rows: Table | np.ndarray | Binned, workers: Workers, width: int, read: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `read` to the scores, a few thousand rows at a time to save memory."""
        rows = rows if isinstance(rows, Binned) else self.bin(rows, workers)
        found, n_trees = np.empty((rows.n_rows, width)), len(self.trees)
        score = self.scorer.scores if self.has_fitted_votes else partial(self._vote_totals, self.leaf_values)
        most_rows = max(_SHARE_BYTES // (min(len(rows.bins), 64) + 8 * len(self.schema.classes) + 8), 2048)

        def fill(part: slice) -> None:
            found[part] = read(score(rows, part))

        workers.map(fill, workers.shares(rows.n_rows, n_trees, _LEAST_VISITS, most_rows * n_trees))
        return found

    def _vote_totals(self, leaf_values: LeafValues, rows: Binned, part: slice) -> np.ndarray:
        totals = np.zeros((part.stop - part.start, len(self.schema.classes)))
        add_votes(self.trees.layout, leaf_values, rows, part.start, part.stop, totals)
        return totals
