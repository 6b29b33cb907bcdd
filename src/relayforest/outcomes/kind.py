"""A kind of outcome: its columns, its wording, and where its parts are. `--help` reads it, so it needs no NumPy."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from relayforest.errors import counted

if TYPE_CHECKING:
    from relayforest.outcomes.evaluator import Evaluator
    from relayforest.outcomes.labels import LabelReader
    from relayforest.outcomes.likelihood import Likelihood
    from relayforest.outcomes.model import Outcome
    from relayforest.outcomes.outputs import Outputs
    from relayforest.outcomes.results import Metrics


class Codes:
    """The only values that a column may have, and the ways to spell them."""

    no_class: str  # the code of a row that has no class
    meaning: str  # for messages

    def of(self, texts: Sequence[str]) -> list[str | None]:
        """The code for each of a column's distinct texts, or None where that is not clear."""
        raise NotImplementedError

    def objection(self, name: str, texts: Sequence[str]) -> str | None:
        """Why a column of this name, with these texts, may mean the opposite."""
        raise NotImplementedError


class Role(NamedTuple):
    """One of the outcome's columns."""

    key: str  # names it in a study file, and on the command line
    type: Literal["number", "date", "text"]
    help: str
    codes: Codes | None = None

    def classes_among(self, levels: Sequence[str]) -> tuple[str, ...]:
        """The classes that these levels of its column stand for."""
        if self.codes is None:
            return tuple(levels)
        return tuple(sorted(set(filter(None, self.codes.of(levels))) - {self.codes.no_class}))


class OutcomeKind:
    name: str  # in model files and messages, and the tag of its model and its metrics
    roles: tuple[Role, ...]  # one or two; any classes are in the last
    censored: Role | None = None  # may stand for the second, and says the opposite
    start: Role | None = None  # a column of dates. With it the first has dates too, and stands for the time between
    estimator: tuple[str, str]  # its module in `estimators/`, and its class, which `relayforest` exports
    options: tuple[str, ...] = ()  # those that `require_option` lets through
    predicts_classes = False  # a probability for each, so that votes can be counted and a threshold set
    predicts_risks = True  # its effects and its calibration are drawn as percentages
    implied_classes: tuple[str, ...] = ()  # that a model has, whether or not a site names them

    predicts: str  # follows "a model of"
    prediction: str  # what an explanation adds up to
    category: str | None = None  # what one of `Schema.classes` is called, if it has any
    categories: str | None = None
    regression: str
    coefficients: str  # the regression's, as they are fitted
    ratio: str  # and as the report shows them
    is_ratio = True  # those are their exponentials

    def subject(self, columns: Mapping[str, str], n_classes: int) -> str:
        """What a model of these columns, by their keys, predicts: for a methods paragraph."""
        return repr(columns[self.roles[0].key])

    @property
    def all_roles(self) -> list[Role]:
        return [*self.roles, *filter(None, [self.censored, self.start])]

    @property
    def has_follow_up(self) -> bool:
        """Whether it is a time, which may be censored."""
        return self.censored is not None

    def regression_of(self, n_classes: int) -> str:
        return self.regression

    def sample_size(self, count: int, about: str, n_classes: int) -> str:
        """So many of the rows that carry the information, in words. `about` goes before the number."""
        return about + counted(count, "row")

    @cached_property
    def reader(self) -> "LabelReader":
        return self._part("labels", "LabelReader")(*(role.key for role in self.roles))

    @cached_property
    def model(self) -> "type[Outcome]":
        return self._part("model", "Outcome")

    @cached_property
    def likelihood(self) -> "type[Likelihood]":
        """For a formula. Most kinds need none of their own."""
        if self.has_follow_up:
            return self._part("likelihood", "Likelihood")
        return import_module("relayforest.outcomes.likelihood").Likelihood

    @cached_property
    def outputs(self) -> "type[Outputs]":
        return self._part("outputs", "Outputs")

    @cached_property
    def evaluator(self) -> "type[Evaluator]":
        return self._part("evaluator", "Evaluator")

    @cached_property
    def metrics(self) -> "type[Metrics]":
        return self._part("results", "Metrics")

    def _part(self, module: str, interface: str) -> Any:
        """Its subclass in the kind's package. Imported on first use, so that a plain fit does not wait for SciPy."""
        own = import_module(f"{type(self).__module__}.{module}")
        return next(one for one in getattr(own, interface).__subclasses__() if one.__module__ == own.__name__)
