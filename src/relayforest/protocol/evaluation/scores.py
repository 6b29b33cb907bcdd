"""Scoring a forest on the sites' test rows. Only totals that meet the floor leave a site."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from relayforest.data.names import merge_names
from relayforest.data.people import count_people, person_numbers
from relayforest.data.rows import Rows
from relayforest.errors import ProtocolError, Refusal, notice
from relayforest.evaluation.layout import ScoreLayout
from relayforest.evaluation.results import Evaluation
from relayforest.evaluation.rows import evaluator_for, fits, score_of, score_parts
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_SITES
from relayforest.metrics.existing_score import check_quantiles, grid_through, rough_quantiles
from relayforest.metrics.marks import marked
from relayforest.metrics.scored import Scored
from relayforest.outcomes import any_of
from relayforest.outcomes.evaluator import Evaluator
from relayforest.outcomes.results import Metrics
from relayforest.packing import require
from relayforest.protocol.counts import Counts, StoredCounts
from relayforest.protocol.evaluation.subgroups import (
    MAX_SUBGROUPS,
    check_subgroup_count,
    in_reported_order,
    subgroup_names,
    subgroup_numbers,
)
from relayforest.protocol.federation import Federation
from relayforest.protocol.masks.keys import require_hidden_rest, safe_to_show, willing_to_show
from relayforest.protocol.messages import Request, Steps, Sum, check_floor, check_names
from relayforest.protocol.policy import LEAST_SITES, Basis
from relayforest.protocol.site import Site
from relayforest.protocol.wire.codec import content_digest
from relayforest.study.rules import NO_RULES
from relayforest.threads import Workers

if TYPE_CHECKING:
    AnyEvaluator = Evaluator
else:
    AnyEvaluator = any_of("evaluator")  # a tagged union, which msgspec can decode

_MAX_CELLS = 1 << 25
WHETHER_WHOLE = " Also whether any count is small or none."
WITH_EXISTING_SCORE = " If the study file names an existing risk score, the same of that, and how many rows have it."


class Score(Sum, frozen=True, eq=False):
    """The totals of a `ScoreLayout`. Several forests of one outcome can score different rows into one total."""

    discloses: ClassVar[str] = (
        "Exact totals of the model's scores on the site's test rows, in groups that meet the minimum cell size."
        + WHETHER_WHOLE
        + WITH_EXISTING_SCORE
    )
    option: ClassVar[str | None] = "--test"
    basis: ClassVar[Basis] = "scores"
    over: ClassVar[str] = "test rows"
    signed: ClassVar[bool] = True

    forests: tuple[Forest, ...]
    floor: int
    subgroup: str | None = None  # a column
    levels: tuple[str, ...] = ()  # its values
    pool: tuple[str, ...] = ()  # the sites whose rows count; the others answer with zeros
    evaluator: AnyEvaluator | None = None  # fixes the layout; by default it follows from the first forest

    def least_floor(self) -> int:
        return max(self.floor, 1)

    def chosen_evaluator(self) -> Evaluator:
        if self.evaluator is None:
            raise ProtocolError("The coordinator did not say how to score the rows.")
        return self.evaluator

    def layout(self) -> ScoreLayout:
        return ScoreLayout(self.chosen_evaluator(), len(self.levels))

    def size(self) -> int:
        return self.layout().size

    def contributors(self, sites: Iterable[str]) -> set[str]:
        return set(sites) & set(self.pool)

    def quantities(self) -> set[str]:
        return {"test rows"} if type(self) is Score else super().quantities()  # its subclasses score training rows

    def tested(self, site: Site) -> list[Rows]:
        """The rows that each forest scores here; empty if the site has none."""
        return [] if site.test_rows is None else [site.test_rows]

    def forests_for(self, site: Site) -> Sequence[Forest]:
        return self.forests

    def scored(self, site: Site, parts: list[Rows]) -> Scored:
        if len(parts) != len(forests := self.forests_for(site)):
            raise ProtocolError("The models that were sent do not fit the rows to be scored.")
        is_own = self.over != "test rows"  # unseen levels are expected in a fold, so they get no notice
        return Scored.join(score_people(forests, parts, site.workers, self.chosen_evaluator(), quiet=is_own))

    def answer(self, site: Site) -> Counts:
        parts = self.tested(site)
        if not parts or not is_in_pool(site, self.pool):
            return Counts.of_pairs([])
        floor, evaluator = self.least_floor(), self.chosen_evaluator()
        if evaluator.against and evaluator.ranks_score and not evaluator.against.grid:
            raise ProtocolError("The coordinator did not say on which grid to count the existing score.")
        if self.is_restricted(site):
            self.require_same_question(site, type(self).__name__)
            if _n_people(parts) < evaluator.least_people(floor):  # or a high floor could isolate one site
                floor = max(site.policy.floor, 1)
        rules = self.forests[0].rules if self.forests else NO_RULES  # the site may hold no study of its own
        parts = [_of_known_outcome(rules.apply_to_rows(rows), evaluator) for rows in parts]
        if self.over == "test rows" and self.forests:  # the sites agreed on the unit of their training rows only
            convert = self.forests[0].outcome.in_own_unit
            parts = [rows._replace(labels=convert(rows.labels, "The outcome of the test rows")) for rows in parts]
        if self.over != "test rows" and self.forests:
            parts = [_as_in_training(self.forests[0], rows) for rows in parts]
        subgroups = None if self.subgroup is None else subgroup_numbers(parts, self.subgroup, self.levels)
        return Counts.of_dense(self.layout().encode(self.scored(site, parts), floor, subgroups))

    def is_restricted(self, site: Site) -> bool:
        """Whether a real site gives these exact scores outside any guarantee, and so only once."""
        return self.own_basis() == "scores" and not site.terms.simulated

    def require_same_question(self, site: Site, question: str) -> None:
        if self.subgroup is not None:
            site.policy.require_subgroup(self.subgroup)
        if self.evaluator and self.evaluator.against:
            site.policy.require_against(self.evaluator.against.column)
        asked = content_digest(self) + repr(site.held_out).encode()
        if site.account.pinned(question, asked) != asked:
            raise Refusal("A job gets one exact answer about these rows: a second could be subtracted from it.")

    def check(self) -> None:
        check_floor(self.floor)
        check_names(self.levels, "subgroups", MAX_SUBGROUPS, least=0)
        check_names(self.pool, "sites", MAX_SITES, least=0)
        if self.evaluator:
            self.evaluator.check()
            self.evaluator.check_against()
            require(self.size() <= _MAX_CELLS, "the totals of scores would be too many")
            require(all(fits(self.evaluator, forest) for forest in self.forests), "the models' outcomes differ")


class ScoreTrainingRows(Score, frozen=True, eq=False, kw_only=True):
    """Scores of training rows that the model's votes did not see. All kinds need the same consent."""

    option: ClassVar[str | None] = "--allow-oob"
    over: ClassVar[str] = "out-of-bag rows"

    def check(self) -> None:
        super().check()
        require(len(self.forests) <= 1 and self.subgroup is None, "out-of-bag scores are of one whole model")
        require(not (self.evaluator and self.evaluator.against), "out-of-bag scores are of the model alone")


class _AboutScore(Request, frozen=True, eq=False):
    """A request that is allowed on the same terms as its `score`."""

    basis: ClassVar[Basis] = "scores"

    score: Score

    def least_floor(self) -> int:
        return self.score.least_floor()

    def own_basis(self) -> Basis:
        return self.score.own_basis()


class ScoreAlone(_AboutScore, frozen=True, eq=False):
    """A site's own part of that total. It is the very same vector: another grouping could be subtracted from it."""

    discloses: ClassVar[str] = "The site's own part of those totals of scores, to be shown under its name."
    option: ClassVar[str | None] = "--scores-by-site"
    reply_type: ClassVar[Any] = StoredCounts

    def answer(self, site: Site) -> Counts:
        _require_consent(site)
        require_hidden_rest(site, type(self.score).__name__)
        return self.score.answer(site)

    def store_reply(self, reply: Counts) -> StoredCounts:
        return self.score.store_reply(reply)

    def read_reply(self, stored: StoredCounts) -> Counts:
        return self.score.read_reply(stored)


class Offer(msgspec.Struct, frozen=True):
    has_rows: bool  # of as many people as the floor
    by_site: bool
    levels: tuple[str, ...] = ()
    is_too_small: bool = False  # it offers such rows, but of too few people
    quantiles: tuple[float, ...] = ()  # of an existing score


class OfferScores(_AboutScore, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "Whether the site has rows to score, and enough; and, by a column that it agreed to, the subgroups that meet "
        "its minimum cell size. If the study file names an existing risk score, also how that is spread, whatever the "
        "outcome: up to 20 rounded means, each of a group that meets the minimum cell size."
    )
    reply_type: ClassVar[Any] = Offer

    def answer(self, site: Site) -> Offer:
        """Without an evaluator, a restricted site says only whether it offers such rows at all."""
        score, parts, floor = self.score, self.score.tested(site), self.least_floor()
        if score.is_restricted(site):
            if not parts or score.evaluator is None:
                return Offer(bool(parts), site.policy.scores_by_site)
            score.require_same_question(site, f"{type(score).__name__}-offer")
            floor = max(site.policy.floor, 1)
        floor = score.evaluator.least_people(floor) if score.evaluator else floor
        has_rows = _n_people(parts) >= floor
        levels = subgroup_names(parts, score.subgroup, floor) if has_rows and score.subgroup is not None else []
        is_ranked = has_rows and score.evaluator and score.evaluator.against and score.evaluator.ranks_score
        quantiles = _quantiles(parts, floor) if is_ranked else ()
        return Offer(has_rows, site.policy.scores_by_site, tuple(levels), bool(parts) and not has_rows, quantiles)

    def read_reply(self, stored: Offer) -> Offer:
        check_names(stored.levels, "subgroups", MAX_SUBGROUPS, least=0)
        check_quantiles(stored.quantiles)
        return stored


def _quantiles(parts: Sequence[Rows], floor: int) -> tuple[float, ...]:
    people = [person_numbers(rows) * len(parts) + at for at, rows in enumerate(parts)]
    return rough_quantiles(np.concatenate(list(map(score_of, parts))), np.concatenate(people), floor)


def _n_people(parts: Sequence[Rows]) -> int:
    return sum(int(count_people(rows)[0]) for rows in parts)


def score_people(
    forests: Sequence[Forest], parts: Sequence[Rows], workers: Workers, evaluator: Evaluator, quiet: bool = False
) -> list[Scored]:
    """Score each part with its forest. People with several rows are numbered."""
    scored = score_parts(forests, parts, workers, evaluator, quiet)
    return [
        one._replace(people=person_numbers(rows)) if count_people(rows)[0] < len(one.truth) else one
        for one, rows in zip(scored, parts, strict=True)
    ]


def _of_known_outcome(rows: Rows, evaluator: Evaluator) -> Rows:
    """Drop rows of an unknown class or cause, and tell only the operator. An error would reveal them."""
    if (known := evaluator.can_score(rows.labels)).all():
        return rows
    notice(f"Rows of {rows.features.source} whose outcome is none of the model's are left out of its metrics.")
    return rows.take(np.flatnonzero(known))


def _as_in_training(forest: Forest, rows: Rows) -> Rows:
    """Without those that its formula leaves out as incomplete."""
    if forest.equation is None or not forest.equation.design.drops_incomplete:
        return rows
    return rows.take(np.flatnonzero(forest.equation.design.kept(forest.bin(rows.features, quiet=True))))


def _metrics(
    layout: ScoreLayout, total: np.ndarray, floor: int, overall: bool, subgroup: int | None = None
) -> Metrics | None:
    """None for a group under the floor."""
    if (totals := layout.decode(total, subgroup)).spread.people < floor:
        return None
    metrics = layout.evaluator.metrics(totals, floor, overall)
    metrics = layout.evaluator.with_score(metrics, layout.decode_paired(total, subgroup))
    return metrics if floor == 1 else marked(metrics, layout.whole_counts(total, subgroup))


def is_in_pool(site: Site, pool: tuple[str, ...]) -> bool:
    """A Refusal if the pool is too small to hide a site that wants to be hidden."""
    if site.name in pool and len(set(pool)) < LEAST_SITES:
        _require_consent(site)
    return site.name in pool


def scoring_pool(federation: Federation, score: Score) -> Steps[tuple[dict[str, Offer], int]]:
    """The sites whose rows can be scored into one total, and the number of those whose rows cannot."""
    offers: dict[str, Offer] = yield from federation.ask_all(OfferScores(msgspec.structs.replace(score, forests=())))
    pool = _safe_to_sum({site: offer for site, offer in offers.items() if offer.has_rows})
    return pool, sum(offer.has_rows or offer.is_too_small for offer in offers.values()) - len(pool)


def evaluate_at_sites(
    federation: Federation, score: Score, main: Forest | None = None, against: str | None = None
) -> Steps[Evaluation | None]:
    """The metrics over all sites' rows, or None if none can be scored. It sets `levels` and `pool` itself.

    `main` is the model that the forests stand for, where they are those of folds. `against` is the column of an
    existing score, for an evaluator that is not given.
    """
    main, floor = main or score.forests[0], score.least_floor()
    evaluator = score.evaluator or evaluator_for(main, against=against)
    score = msgspec.structs.replace(score, evaluator=evaluator)
    offers, n_left_out = yield from scoring_pool(federation, score)
    if not offers:
        return None
    levels = in_reported_order(merge_names(offer.levels for offer in offers.values()), score.subgroup or "")
    check_subgroup_count(levels, score.subgroup or "")
    if evaluator.against and evaluator.ranks_score:
        grid = grid_through(offer.quantiles for offer in offers.values())
        evaluator = msgspec.structs.replace(evaluator, against=msgspec.structs.replace(evaluator.against, grid=grid))
    score = msgspec.structs.replace(score, levels=levels, pool=tuple(offers), evaluator=evaluator)
    if score.size() > _MAX_CELLS:
        notice(f"The metrics by {score.subgroup!r} are left out: its {len(levels)} values would need too many totals.")
        score = msgspec.structs.replace(score, subgroup=None, levels=())
    layout = score.layout()

    alone = federation.ask(
        dict.fromkeys(safe_to_show({site: one.by_site for site, one in offers.items()}), ScoreAlone(score))
    )
    total, own = yield from federation.side_by_side(federation.dense_total(score), alone)
    offers = {site: offer for site, offer in offers.items() if site in federation.sites}
    if not offers or _safe_to_sum(offers) != offers:  # a site was lost
        return None
    if (overall := _metrics(layout, total, floor, True)) is None:
        return None
    own = {
        site: own[site] for site in willing_to_show({site: one.by_site for site, one in offers.items()}) if site in own
    }
    by_site = {site: _metrics(layout, counts.dense(layout.size), floor, False) for site, counts in own.items()}
    by_subgroup = {level: _metrics(layout, total, floor, False, at) for at, level in enumerate(score.levels)}
    return Evaluation(
        overall,
        {site: metrics for site, metrics in by_site.items() if metrics},
        {level: metrics for level, metrics in by_subgroup.items() if metrics},
        score.subgroup,
        floor,
        len(offers),
        is_marked=True,
        sites_left_out=n_left_out,
    ).as_of(main)


def _safe_to_sum(offers: dict[str, Offer]) -> dict[str, Offer]:
    if len(offers) >= LEAST_SITES:
        return offers
    for site in (site for site, offer in offers.items() if not offer.by_site):
        notice(
            f"The rows of site {site!r} are not scored: a total over fewer than {LEAST_SITES} sites would show "
            "its own metrics, which it does not allow."
        )
    return {site: offer for site, offer in offers.items() if offer.by_site}


def _require_consent(site: Site) -> None:
    if not site.policy.scores_by_site:
        raise Refusal(f"Site {site.name!r} gives its scores only in a total over at least {LEAST_SITES} sites.")
