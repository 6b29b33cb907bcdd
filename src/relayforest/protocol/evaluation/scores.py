"""Scoring a forest on the sites' test rows. Only totals that meet the floor leave a site."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import msgspec

from relayforest.errors import Notice, ProtocolError, Refusal
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_SITES
from relayforest.metrics.evaluation import Evaluation, evaluation_of
from relayforest.metrics.layout import ScoreLayout
from relayforest.metrics.rows import (
    MAX_SUBGROUPS,
    Scored,
    check_subgroup_count,
    score_parts,
    subgroup_names,
    subgroup_numbers,
)
from relayforest.packing import require
from relayforest.protocol.counts import Counts, StoredCounts
from relayforest.protocol.federation import Federation
from relayforest.protocol.keys import last_total
from relayforest.protocol.messages import Request, Steps, Sum, check_floor, check_names
from relayforest.protocol.policy import LEAST_SITES, Basis
from relayforest.protocol.schema.columns import in_class_order
from relayforest.protocol.site import Site
from relayforest.tables.names import merge_names
from relayforest.tables.rows import Rows


class Score(Sum, frozen=True, eq=False):
    """The totals of a `ScoreLayout`. Several forests, with the same classes, score different rows into one total."""

    discloses: ClassVar[str] = (
        "Exact totals of the model's scores on the site's test rows, in groups that meet the floor."
    )
    option: ClassVar[str | None] = "--test"
    basis: ClassVar[Basis] = "scores"
    over: ClassVar[str] = "test rows"

    forests: tuple[Forest, ...]
    floor: int
    subgroup: str | None = None  # a column
    levels: tuple[str, ...] = ()  # its values
    pool: tuple[str, ...] = ()  # the sites whose rows count; the others answer with zeros

    def least_floor(self) -> int:
        return max(self.floor, 1)

    def layout(self) -> ScoreLayout:
        if not self.forests:
            raise ProtocolError("The coordinator sent no model to score.")
        return ScoreLayout(len(self.forests[0].schema.classes), len(self.levels))

    def size(self) -> int:
        return self.layout().size

    def contributors(self, sites: Iterable[str]) -> set[str]:
        return set(sites) & set(self.pool)

    def quantities(self) -> set[str]:
        return {"test rows"} if type(self) is Score else super().quantities()  # its subclasses score training rows

    def tested(self, site: Site) -> list[Rows]:
        """The rows that each forest scores here; empty if the site has none."""
        return [] if site.test_rows is None else [site.test_rows]

    def scored(self, site: Site, parts: list[Rows]) -> Scored:
        if len(parts) != len(self.forests):
            raise ProtocolError("The models that were sent do not fit the rows to be scored.")
        return Scored.join(score_parts(self.forests, parts, site.workers))

    def answer(self, site: Site) -> Counts:
        parts = self.tested(site)
        if not parts or not is_in_pool(site, self.pool):
            return Counts.of_pairs([])
        scored = self.scored(site, parts)
        subgroups = None if self.subgroup is None else subgroup_numbers(parts, self.subgroup, self.levels)
        return Counts.of_dense(
            self.layout().encode(scored.probabilities, scored.truth, self.least_floor(), scored.predicted, subgroups)
        )

    def check(self) -> None:
        check_floor(self.floor)
        check_names(self.levels, "subgroups", MAX_SUBGROUPS, least=0)
        check_names(self.pool, "sites", MAX_SITES, least=0)
        require(len({forest.schema.classes for forest in self.forests}) <= 1, "the models' classes differ")


class ScoreAlone(Request, frozen=True, eq=False):
    """A site's own part of that total. It is the very same vector: another grouping could be subtracted from it."""

    discloses: ClassVar[str] = "The site's own part of those totals of scores, to be shown under its name."
    option: ClassVar[str | None] = "--scores-by-site"
    basis: ClassVar[Basis] = "scores"
    reply_type: ClassVar[Any] = StoredCounts

    score: Score

    def least_floor(self) -> int:
        return self.score.least_floor()

    def answer(self, site: Site) -> Counts:
        _require_consent(site)
        if site.terms.masked:  # the rest of the total must still hide the sites that do not consent
            keys = last_total(site, type(self.score).__name__)
            if site.name not in _willing_to_show({name: key.shows_scores for name, key in keys.items()}):
                raise Refusal("This site's own scores could be subtracted from the total, to show another site's.")
        return self.score.answer(site)

    def own_basis(self) -> Basis:
        return self.score.own_basis()

    def store_reply(self, reply: Counts) -> StoredCounts:
        return self.score.store_reply(reply)

    def read_reply(self, stored: StoredCounts) -> Counts:
        return self.score.read_reply(stored)


class Offer(msgspec.Struct, frozen=True):
    has_rows: bool  # as many as the floor
    by_site: bool
    levels: tuple[str, ...] = ()


class OfferScores(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = "Whether the site has rows to score, and the names of its subgroups that meet the floor."
    basis: ClassVar[Basis] = "scores"
    reply_type: ClassVar[Any] = Offer

    score: Score  # as yet without forests

    def least_floor(self) -> int:
        return self.score.least_floor()

    def answer(self, site: Site) -> Offer:
        parts, column, floor = self.score.tested(site), self.score.subgroup, self.least_floor()
        has_rows = sum(rows.features.n_rows for rows in parts) >= floor
        levels = subgroup_names(parts, column, floor) if has_rows and column is not None else []
        return Offer(has_rows, site.policy.scores_by_site, tuple(levels))

    def read_reply(self, stored: Offer) -> Offer:
        check_names(stored.levels, "subgroups", MAX_SUBGROUPS, least=0)
        return stored


def is_in_pool(site: Site, pool: tuple[str, ...]) -> bool:
    """A Refusal if the pool is too small to hide a site that wants to be hidden."""
    if site.name in pool and len(set(pool)) < LEAST_SITES:
        _require_consent(site)
    return site.name in pool


def scoring_pool(federation: Federation, score: Score) -> Steps[dict[str, Offer]]:
    """The sites whose rows can be scored into one total."""
    offers: dict[str, Offer] = yield from federation.ask_all(OfferScores(msgspec.structs.replace(score, forests=())))
    return _safe_to_sum({site: offer for site, offer in offers.items() if offer.has_rows})


def evaluate_at_sites(federation: Federation, score: Score) -> Steps[Evaluation | None]:
    """The figures over all sites' test rows, or None if none can be scored. It sets `levels` and `pool` itself."""
    offers = yield from scoring_pool(federation, score)
    if not offers:
        return None
    levels = in_class_order(merge_names(offer.levels for offer in offers.values()))
    check_subgroup_count(levels, score.subgroup or "")
    score = msgspec.structs.replace(score, levels=levels, pool=tuple(offers))
    layout = score.layout()

    total = (yield from federation.total(score)).dense(layout.size)
    offers = {site: offer for site, offer in offers.items() if site in federation.sites}
    if not offers or _safe_to_sum(offers) != offers:  # a site was lost
        return None
    own = yield from federation.ask(dict.fromkeys(_safe_to_show(offers), ScoreAlone(score)))
    return evaluation_of(
        score.forests[0],
        layout.decode(total),
        by_site={site: layout.decode(counts.dense(layout.size)) for site, counts in own.items()},
        by_subgroup={level: layout.decode(total, position) for position, level in enumerate(levels)},
        subgroup=score.subgroup,
        floor=score.least_floor(),
        n_sites=len(offers),
    )


def _safe_to_sum(offers: dict[str, Offer]) -> dict[str, Offer]:
    if len(offers) >= LEAST_SITES:
        return offers
    for site in (site for site, offer in offers.items() if not offer.by_site):
        text = (
            f"The rows of site {site!r} are not scored: a total over fewer than {LEAST_SITES} sites would show "
            "its own figures, which it does not allow."
        )
        warnings.warn(text, Notice, stacklevel=2)
    return {site: offer for site, offer in offers.items() if offer.by_site}


def _willing_to_show(consents: Mapping[str, bool]) -> list[str]:
    """The willing sites, less those that must stay in the rest for it to hide the unwilling ones."""
    willing = sorted(site for site, consent in consents.items() if consent)
    return willing if len(willing) == len(consents) else willing[: max(0, len(consents) - LEAST_SITES)]


def _safe_to_show(offers: Mapping[str, Offer]) -> list[str]:
    shown = _willing_to_show({site: offer.by_site for site, offer in offers.items()})
    if held_back := ", ".join(repr(site) for site, offer in offers.items() if offer.by_site and site not in shown):
        text = f"No figures of their own are given for {held_back}: another site's could then be had by subtraction."
        warnings.warn(text, Notice, stacklevel=2)
    return shown


def _require_consent(site: Site) -> None:
    if not site.policy.scores_by_site:
        raise Refusal(f"Site {site.name!r} gives its scores only in a total over at least {LEAST_SITES} sites.")
