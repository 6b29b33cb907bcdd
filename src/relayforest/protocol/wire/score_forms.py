"""The checks that requests for scores meet at a site, and their replies at the coordinator."""

from relayforest.limits import MAX_SITES
from relayforest.metrics.rows import MAX_SUBGROUPS
from relayforest.packing import require
from relayforest.protocol.evaluation.scores import Offer, OfferScores, Score, ScoreAlone
from relayforest.protocol.wire.codec import Form, Forms, Reply
from relayforest.protocol.wire.forms import COUNTS, check_floor, check_names


def _check_score(request: Score) -> None:
    check_floor(request.floor)
    check_names(request.levels, "subgroups", MAX_SUBGROUPS, least=0)
    check_names(request.pool, "sites", MAX_SITES, least=0)


def _require_forests(request: Score) -> None:
    require(len({forest.schema.classes for forest in request.forests}) == 1, "the models' classes are not valid")


def _read_offer(request: OfferScores, offer: Offer) -> Offer:
    check_names(offer.levels, "subgroups", MAX_SUBGROUPS, least=0)
    return offer


SCORING: Forms = {
    OfferScores: Form(lambda request: None, Reply(Offer, _read_offer)),
    Score: Form(_check_score, COUNTS, _require_forests),
    ScoreAlone: Form(
        lambda request: _require_forests(request.score),
        COUNTS._replace(read=lambda request, stored: COUNTS.read(request.score, stored)),
    ),
}
