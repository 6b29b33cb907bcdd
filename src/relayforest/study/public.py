"""What the coordinator knows of the tables before any site is asked."""

import re
from collections.abc import Sequence

import msgspec

from relayforest.data.names import in_class_order, match_names
from relayforest.data.schema import Feature, Schema
from relayforest.outcomes import DEFAULT_KIND, kind_named
from relayforest.outcomes.kind import OutcomeKind
from relayforest.study.rules import NO_RULES, ColumnRules


class PublicSchema(msgspec.Struct, frozen=True):
    label: str = "label"
    classes: tuple[str, ...] | None = None
    label_type: str | None = None  # None: whole numbers if every class is written as one, else text
    named: bool = True
    rules: ColumnRules = NO_RULES  # a study's: the features, and each one's kind, levels and range as far as public
    outcome: str = DEFAULT_KIND  # its kind
    event: str | None = None  # the outcome's second column, if it has two
    declared: bool = True  # False if `classes` only gives the order of those that the sites may name

    @property
    def kind(self) -> OutcomeKind:
        return kind_named(self.outcome)

    def schema(self, features: Sequence[Feature], classes: tuple[str, ...]) -> Schema:
        label_type = self.label_type or _label_type(classes)
        return Schema(tuple(features), classes, self.label, label_type, self.named, self.outcome, self.event)

    @property
    def public_classes(self) -> tuple[str, ...] | None:
        """None if the sites must name them."""
        return () if self.kind.category is None else self.classes if self.declared or self.rules.classes else None

    def among(self, named: Sequence[str]) -> tuple[str, ...]:
        """The classes or causes that the sites have named, in their order."""
        named = [*named, *(name for name in self.kind.implied_classes if name not in named)]
        if self.classes is None:
            return in_class_order(named)
        return tuple(name for name, at in zip(self.classes, match_names(self.classes, named), strict=True) if at >= 0)

    def features(self) -> list[Feature] | None:
        """None unless the study lists them all, with their types."""
        rules, names = self.rules.feature_rules, self.rules.features or ()
        kinds = [rules[name].kind if name in rules else None for name in names]
        return [
            Feature(name, kind, levels=tuple(sorted(rules[name].levels)))
            for name, kind in zip(names, kinds, strict=True)
            if kind and all(kinds)
        ] or None


def _label_type(classes: Sequence[str]) -> str:
    return "int64" if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes) else "str"
