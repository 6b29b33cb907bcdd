"""The checks that the requests of validation meet at a site."""

from relayforest.limits import MAX_SITES
from relayforest.packing import require
from relayforest.protocol.evaluation.scores import Score
from relayforest.protocol.evaluation.validation import ScoreHeldOut
from relayforest.protocol.folds import MAX_FOLDS
from relayforest.protocol.wire.codec import Forms
from relayforest.protocol.wire.forms import check_names
from relayforest.protocol.wire.score_forms import SCORING


def _check_held_out(request: ScoreHeldOut) -> None:
    SCORING[Score].check(request)
    check_names(request.sites, "sites", MAX_SITES, least=0)
    require(request.design.n_folds is None or 2 <= request.design.n_folds <= MAX_FOLDS, "the folds are out of range")


STUDY: Forms = {
    ScoreHeldOut: SCORING[Score]._replace(check=_check_held_out),
}
