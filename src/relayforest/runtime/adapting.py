"""A training site's own copy of the model, with its intercept recalibrated there. None of it is sent."""

import numpy as np

from relayforest.errors import DataError, notice
from relayforest.evaluation.recalibrate import calibrated
from relayforest.evaluation.rows import evaluator_for
from relayforest.forest.file import write_forest
from relayforest.forest.forest import Forest
from relayforest.protocol.site import Site
from relayforest.protocol.training.scoring import set_aside


def write_adapted(path: str, site: Site, forest: Forest) -> None:
    """A failure is told to the operator alone: the coordinator must not learn of the rows from it."""
    try:
        rows = set_aside(site, forest.record.set_aside if forest.record else 0)
        rows = np.flatnonzero(rows & evaluator_for(forest).can_score(site.rows.labels))
        adapted = calibrated(forest, [site.rows.take(rows)], site.workers, intercept_only=True, held_out=True)
        write_forest(adapted, path)
        text = f"Wrote {path}, adapted to the {len(rows):,} rows that this site set aside. Keep it at the site."
    except (DataError, OSError) as error:
        text = (
            f"No adapted model was written from the rows that this site set aside. {error} "
            "`relayforest calibrate --intercept-only` can use the site's whole table."
        )
    notice(text)
