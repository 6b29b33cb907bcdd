"""A study: what the sites agreed on before anyone opened data, and what that asks of a job."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from relayforest.errors import SettingsError
from relayforest.forest.forest import Forest
from relayforest.protocol.folds import Design
from relayforest.protocol.schema.columns import PublicSchema, in_class_order
from relayforest.settings import Settings
from relayforest.tables.names import match_names
from relayforest.tables.options import SiteFiles
from relayforest.tables.rules import NO_RULES, ColumnRule, ColumnRules


@dataclass(frozen=True)
class Study:
    """None stands for what it leaves open."""

    rules: ColumnRules = NO_RULES
    title: str | None = None
    id: str | None = None  # the column that tells which rows are one person's
    floor: int | None = None
    masking: bool | None = None
    epsilon: float | None = None
    delta: float | None = None
    validate: Design | None = None

    def completed(self, label: str | None = None, id: str | None = None, validate: Design | None = None) -> Self:
        """With a job's own choices for what the study leaves open. One that contradicts it is an error."""
        label = _agreed("label", self.rules.label, label)
        if id and match_names([id], [*self.rules.columns, *(self.rules.features or ())])[0] >= 0:
            raise SettingsError(f"The study lists {id!r} among its columns, and a column of IDs is none. Take it out.")
        return replace(
            self,
            rules=self.rules if label in (None, self.rules.label) else self.rules.with_label(label),
            id=_agreed("id", self.id, id),
            validate=_agreed("validate", self.validate, validate),
        )

    def for_scoring(self, forest: Forest, label: str | None) -> Self:
        """For a job that scores a saved model. The sites apply their study's rules in place of the model's."""
        study = replace(self, validate=None).completed(label or self.rules.label or forest.schema.label)
        own = study.rules.for_model(forest.schema).columns
        for name, rule in forest.rules.columns.items() if self.rules else ():
            if rule.recodes and not own.get(name, ColumnRule()).recodes:
                raise SettingsError(
                    f"The model recodes {name!r}, and the study does not. Give it a rule for that column."
                )
        return study

    @property
    def label(self) -> str:
        if self.rules.label is None:
            raise SettingsError("Name the column of classes to predict, with --label or in a study file.")
        return self.rules.label

    def resolve(self, settings: Settings) -> Settings:
        """The settings with the study's floor and budget."""
        fixed: dict[str, Any] = {"min_samples_leaf": self.floor, "epsilon": self.epsilon, "delta": self.delta}
        fixed = {name: value for name, value in fixed.items() if value is not None}
        for name, value in fixed.items():
            if getattr(settings, name) != getattr(Settings, name):
                _agreed("floor" if name == "min_samples_leaf" else name, value, getattr(settings, name))
        if self.floor and self.floor > (1 if settings.vote == "pooled" else settings.label_floor or self.floor):
            raise SettingsError(
                f"The study's floor is {self.floor}, and a pooled vote or that label floor is under it."
            )
        return replace(settings, **fixed)

    def masked(self, no_masking: bool) -> bool:
        return _agreed("masking", self.masking, False if no_masking else None) is not False

    def files(self, files: SiteFiles) -> SiteFiles:
        """The files, to be read by the study's rules."""
        has_rules = self.rules or self.rules.features
        return replace(files, label=self.label, id_column=self.id, rules=self.rules if has_rules else None)

    def given(self, label: str | None = None) -> PublicSchema:
        """`label` is the name that the tables give that column."""
        rule = self.rules.label_rule
        return PublicSchema(
            label or self.label, in_class_order(rule.levels) if rule and rule.levels else None, rules=self.rules
        )

    def differences(self, other: "Study") -> list[str]:
        """The keys in which two studies differ, much as their files spell them."""
        own, theirs = (msgspec.to_builtins(study) for study in (self, other))
        return [key.removeprefix("rules.") for key in _differences(own, theirs, "")]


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
