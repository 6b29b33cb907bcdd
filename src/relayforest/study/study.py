"""A study: what the sites agreed on before anyone opened data, and what that asks of a job."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from relayforest.data.absent import lacked
from relayforest.data.names import in_class_order, match_names
from relayforest.data.schema import Schema
from relayforest.errors import SettingsError
from relayforest.outcomes import kind_named
from relayforest.outcomes.columns import OutcomeColumns, outcome_columns, ways_to_name
from relayforest.settings import Settings
from relayforest.study.column_rule import ColumnRule
from relayforest.study.folds import ValidationScheme
from relayforest.study.public import PublicSchema
from relayforest.study.rules import NO_RULES, ColumnRules
from relayforest.study.scoring_columns import scoring_by, with_feature

LEFT_OUT = "rows without an outcome"  # the section of a model that counts them


@dataclass(frozen=True)
class Study:
    """None stands for what it leaves open."""

    rules: ColumnRules = NO_RULES
    title: str | None = None
    id: str | None = None  # the column that tells which rows are one person's
    masking: bool | None = None
    validate: ValidationScheme | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those that it fixes, by the fields of `Settings`
    largest_weight: float | None = None  # of a row; a larger one counts as this
    total_epsilon: float | None = None  # the sites' limit over all jobs
    by: str | None = None  # a column by which the cohort is described
    exact_cohort: bool | None = None
    cohort_rules: ColumnRules | None = None  # `rules` with that column too, if it is no feature

    @property
    def floor(self) -> int | None:
        return floor if isinstance(floor := self.settings.get("min_samples_leaf"), int) else None

    @property
    def shows_own_counts(self) -> bool:
        """Without masks it does; and so does leaving a site out, since the totals then differ by its counts."""
        return self.masking is False or (self.validate is not None and self.validate.n_folds is None)

    @property
    def outcome(self) -> OutcomeColumns:
        if self.rules.outcome is None:
            raise SettingsError(
                f"Name the outcome: {ways_to_name()}. If a study file names it, give that with --study."
            )
        return self.rules.outcome

    def completed(
        self,
        outcome: OutcomeColumns | str | None = None,
        id: str | None = None,
        validate: ValidationScheme | None = None,
    ) -> Self:
        """With a job's own choices for what the study leaves open. One that contradicts it is an error."""
        agreed = _agreed("the outcome", self.rules.outcome, outcome_columns(outcome))
        if id and match_names([id], [*self.rules.columns, *(self.rules.features or ())])[0] >= 0:
            raise SettingsError(f"The study lists {id!r} among its columns, and a column of IDs is none. Take it out.")
        study = replace(
            self,
            rules=self.rules if agreed == self.rules.outcome else self.rules.with_outcome(agreed),
            id=_agreed("id", self.id, id),
            validate=_agreed("validate", self.validate, validate),
        )
        study._check_scoring()
        return study

    def scoring_by(self, against: str | None, subgroup: str | None, dropped: Sequence[str] = ()) -> Self:
        """With a job's own choices for those two columns. No model is trained on the `dropped` ones."""
        against = _agreed("against", self.rules.against, against)
        subgroup = _agreed("subgroup", self.rules.subgroup, subgroup)
        return replace(self, rules=scoring_by(self.rules, against, subgroup, dropped)).completed()

    def _check_scoring(self) -> None:
        rules = self.rules
        for key, name in ("against", rules.against), ("subgroup", rules.subgroup):
            if name and not lacked([name], [*rules.outcome_names, self.id or ""]):
                raise SettingsError(f"{key} names the outcome or the IDs, {name!r}. Name another column.")
        if rules.against and rules.classes:
            kind_named(rules.kind).evaluator.require_comparable(len(rules.classes))

    def for_cohort(self, by: str | None = None) -> Self:
        """For a job that describes the cohort, which also reads the column `by`."""
        by, rules = _agreed("by", self.by, by), self.rules if self.cohort_rules is None else self.cohort_rules
        rules = with_feature(rules, by) if by else rules
        if by and by in (rules.features or ()) and by not in rules.columns:
            rules = msgspec.structs.replace(rules, columns=rules.columns | {by: ColumnRule("text")})
        return replace(self, rules=rules, by=by, cohort_rules=None)

    def cohort_settings(self, chosen: Settings) -> Settings:
        """Those of the study and of a job's own choices that bear on the cohort. `exact` is then True or False.

        An exact cohort has no `epsilon`, even where the study's models do.
        """
        exact = self.settings.get("exact") if self.exact_cohort is None else self.exact_cohort
        key = "exact" if self.exact_cohort is None else "exact_cohort"
        exact = _agreed(key, None if exact == "auto" else exact, None if chosen.exact == "auto" else chosen.exact)
        own = self.resolve(replace(chosen, exact="auto"))
        shared = Settings(exact=bool(exact), min_samples_leaf=own.min_samples_leaf, random_state=own.random_state)
        return shared if exact else replace(shared, epsilon=own.epsilon, delta=own.delta)

    def without_sites(self) -> Self:
        """All that the sites must agree on. How a site reads its own file is its own affair."""
        own = None if self.cohort_rules is None else msgspec.structs.replace(self.cohort_rules, sites={})
        return replace(self, rules=msgspec.structs.replace(self.rules, sites={}), cohort_rules=own)

    def for_scoring(self, schema: Schema, rules: ColumnRules, outcome: OutcomeColumns | str | None) -> Self:
        """For a job that scores a saved model. The sites apply their study's rules in place of the model's."""
        study = replace(self, validate=None).completed(
            outcome or self.rules.outcome or rules.outcome or OutcomeColumns.of_model(schema)
        )
        if not self.rules.sites and any(site.columns for site in rules.sites.values()):
            raise SettingsError("The model's sites have codes or units of their own. Give its study file with --study.")
        own = study.rules.for_model(schema).columns
        for name, rule in rules.columns.items() if self.rules else ():
            if rule.recodes and not own.get(name, ColumnRule()).recodes:
                raise SettingsError(
                    f"The model recodes {name!r}, and the study does not. Give it a rule for that column."
                )
        return study

    def resolve(self, settings: Settings) -> Settings:
        for name, value in self.settings.items():
            if getattr(settings, name) != getattr(Settings, name):
                _agreed("floor" if name == "min_samples_leaf" else name, value, getattr(settings, name))
        settings = replace(settings, **self.settings)
        if self.floor and self.floor > (1 if settings.vote == "pooled" else settings.label_floor or self.floor):
            raise SettingsError(
                f"The study's floor is {self.floor}, and a pooled vote or that label floor is under it."
            )
        return settings

    def masked(self, no_masking: bool) -> bool:
        return _agreed("masking", self.masking, False if no_masking else None) is not False

    def given(self, outcome: OutcomeColumns | None = None, lacked: tuple[str, ...] = ()) -> PublicSchema:
        """`outcome` has the names that the tables give its columns. Some site's table lacks the columns `lacked`."""
        outcome, classes = outcome or self.outcome, self.rules.classes
        rules = msgspec.structs.replace(self.rules, optional=lacked) if lacked else self.rules
        return PublicSchema(
            outcome.label, classes and in_class_order(classes), rules=rules, outcome=outcome.kind, event=outcome.event
        )

    def differences(self, other: "Study") -> list[str]:
        """The keys in which two studies differ, much as their files spell them."""
        own, theirs = (msgspec.to_builtins(study) for study in (self, other))
        keys = (re.sub(r"^(rules|cohort_rules|settings)\.", "", key) for key in _differences(own, theirs, ""))
        keys = (re.sub(r"^aside\b", "columns", key) for key in keys)
        return list(dict.fromkeys(key.replace("min_samples_leaf", "floor") for key in keys))


NO_STUDY = Study()


def _agreed(key: str, fixed: Any, chosen: Any) -> Any:
    if fixed is not None and chosen is not None and str(fixed).casefold() != str(chosen).casefold() and fixed != chosen:
        raise SettingsError(
            f"The study sets {key} to {fixed}, not {chosen}. Leave that option out, or change the study."
        )
    return chosen if fixed is None else fixed


def _differences(own: Any, theirs: Any, path: str) -> Iterator[str]:
    if isinstance(own, dict) and isinstance(theirs, dict) and not path.endswith(("map", "rename", "validate")):
        for key in sorted(own.keys() | theirs.keys()):
            yield from _differences(own.get(key), theirs.get(key), f"{path}.{key}" if path else key)
    elif own != theirs:
        yield path
