"""Validation: the same training again without each fold, and each such forest scored on the fold that it never saw."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import msgspec
import numpy as np

from relayforest.data.names import match_names
from relayforest.data.rows import Rows
from relayforest.errors import DataError, ProtocolError, SettingsError
from relayforest.evaluation.results import VALIDATION, Evaluation
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_SITES
from relayforest.packing import require
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.evaluation.scores import WHETHER_WHOLE, WITH_EXISTING_SCORE, Score, evaluate_at_sites
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps, check_names
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.site import Site
from relayforest.settings import LEAST_EXCHANGES
from relayforest.study.folds import MAX_FOLDS, SCORING_TRIPS, HeldOut, SiteGroup, ValidationScheme, sites_in
from relayforest.study.public import PublicSchema


class ScoreHeldOut(Score, frozen=True, eq=False):
    """A forest for each fold. One total covers them all, so no fold's own scores are seen."""

    discloses: ClassVar[str] = (
        "Exact totals of the scores of the rows that each fold held out, in groups that meet the minimum cell size."
        + WHETHER_WHOLE
        + WITH_EXISTING_SCORE
    )
    option: ClassVar[str | None] = "--allow-validation"
    over: ClassVar[str] = "training rows"

    design: ValidationScheme = ValidationScheme()
    groups: tuple[SiteGroup, ...] = ()  # with leave-site-out, the sites that each forest was trained without

    def tested(self, site: Site) -> list[Rows]:
        site.policy.require_validation(self.design)
        if self.design != site.terms.design:
            raise ProtocolError("The coordinator asks for the scores of a validation that the job did not announce.")
        if (n_folds := self.design.n_folds) is None:
            return [site.rows] if any(site.name in group.names for group in self.groups) else []
        folds = site.folds(n_folds)
        return [site.rows.take(np.flatnonzero(folds == fold)) for fold in range(n_folds)]

    def forests_for(self, site: Site) -> Sequence[Forest]:
        if self.design.n_folds is not None:
            return self.forests
        return [
            forest for forest, without in zip(self.forests, self.groups, strict=False) if site.name in without.names
        ]

    def check(self) -> None:
        super().check()
        check_names([name for group in self.groups for name in group.names], "sites", MAX_SITES, least=0)
        require(self.design.n_folds is None or 2 <= self.design.n_folds <= MAX_FOLDS, "the folds are out of range")

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.design is not None


def check_scheme(design: ValidationScheme, n_sites: int, exchanges: int | None = None) -> None:
    if design.n_folds is None and n_sites < 2:
        raise SettingsError(f"{design} needs at least two sites with rows. Name the sites, or validate with kfold:5.")
    if exchanges is not None and exchanges < LEAST_EXCHANGES + SCORING_TRIPS:
        raise SettingsError(
            f"Validation takes {SCORING_TRIPS} of the exchanges, so it needs at least "
            f"{LEAST_EXCHANGES + SCORING_TRIPS}. Give --exchanges 8, or leave the validation out."
        )


def validated(
    federation: Federation,
    design: ValidationScheme,
    coordinator_for: Callable[[PublicSchema], Coordinator],
    given: PublicSchema,
    subgroup: str | None,
) -> Steps[Forest]:
    """The forest of all rows, with the metrics of the folds in it."""
    main, terms = coordinator_for(given), federation.terms
    agreed = yield from main.columns()
    check_scheme(design, len(sites := set(federation.sites)))
    if subgroup is not None:
        known = [one.name for one in agreed.features]
        if (at := match_names([subgroup], known)[0]) >= 0:
            subgroup = known[at]
        elif subgroup != given.rules.subgroup:
            raise SettingsError(f"There is no feature {subgroup!r} to make subgroups by. Check its spelling.")
    if given.rules.against:  # before any budget is spent on training
        given.kind.evaluator.require_comparable(len(agreed.classes))
    folds = [fold for fold in terms.folds if design.n_folds or sites.intersection(sites_in(fold))]
    if terms.few_trips and len(folds) > MAX_FOLDS:
        raise SettingsError(
            f"With exchanges, at most {MAX_FOLDS} sites can be left out in turn. Validate with kfold:5."
        )
    # The classes are carried over, since the folds' probabilities must have the same columns to be added up. So are
    # the columns' types under noise, which saves a trip. Without noise they come with all sites' levels.
    given = msgspec.structs.replace(given, classes=agreed.classes, declared=True)

    def train(fold: HeldOut) -> Steps[Forest]:
        try:
            return (yield from coordinator_for(given).run(agreed if terms.budget else None))
        except DataError as error:
            raise DataError(f"In the validation, without {fold}: {error}") from None

    groups = tuple(fold for fold in folds if isinstance(fold, SiteGroup))

    def scored(forests: Sequence[Forest], like: Forest) -> Steps[Evaluation | None]:
        score = ScoreHeldOut(tuple(forests), terms.floor, subgroup, design=design, groups=groups)
        return evaluate_at_sites(federation, score, like, given.rules.against)

    def scored_at_once() -> Steps[Evaluation | None]:
        forests = yield from training
        return (yield from scored(forests, forests[0]))

    training = federation.side_by_side(*map(train, folds), held_out=folds)
    if terms.few_trips:  # the model has all trips, and the folds' last two go to scoring them
        forest, evaluation = yield from federation.side_by_side(main.run(agreed), scored_at_once())
    else:
        forest, forests = yield from federation.side_by_side(main.run(agreed), training)
        evaluation = yield from scored(forests, forest)
    if evaluation is None:
        return forest
    n_groups = len(groups) if any(len(group.names) > 1 for group in groups) else None
    share = terms.fold_share if terms.budget else 1.0
    evaluation = msgspec.structs.replace(evaluation, design=str(design), site_groups=n_groups, fold_share=share)
    return forest.with_section(VALIDATION, evaluation.as_of(forest))
