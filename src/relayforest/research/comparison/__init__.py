"""Is federating worth it, and what does privacy cost? Several ways of training, on the same held-out rows."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from relayforest.research.comparison.methods import methods_for
from relayforest.research.comparison.splits import Dealing, sites_drawer
from relayforest.research.comparison.trials import run_trials


def compare(
    X: Any,
    y: Any,
    sites: Any = None,
    *,
    n_sites: int | None = None,
    partition: str | None = None,
    sizes: Sequence[float] | None = None,
    without: str | Sequence[str] = (),
    repeats: int = 3,
    test_share: float = 0.25,
    sample_weight: Any = None,
    ids: Any = None,
    preset: str = "default",
    **settings: Any,
) -> pl.DataFrame:
    """Each site alone, the union of their forests, federated forests and a central one: a row for each.

    Parameters
    ----------
    X, y, sites, sample_weight, ids
        As for `RelayForestClassifier.fit`.
    n_sites, partition, sizes
        Without `sites`, how the rows are dealt: to 10 sites by default; "iid" (the default), "dirichlet:0.1",
        "chunks:2" or "feature"; and the sites' relative sizes.
    without : str or list of str
        Ingredients to switch off, each in a row of its own; or "each". docs/compare.md lists them, and the columns.
    repeats : int
        How often rows are dealt, held out and trained on.
    test_share : float
        The share of each site's rows that is held out.
    preset, **settings
        As for `RelayForestClassifier`. `n_estimators`, `class_weight`, `random_state` and `n_jobs` hold for every
        forest; any other setting adds the row "your settings".
    """
    from relayforest.estimators.parameters import (  # imports scikit-learn
        Parameters,
        settings_of,
        study_and_rows,
        workers_of,
    )

    model = Parameters.preset(preset, **settings)
    study, data = study_and_rows(model, X, y, sites, sample_weight, ids)
    methods = methods_for(study.resolve(settings_of(model)), [without] if isinstance(without, str) else without)
    draw = sites_drawer(data.by_site(), Dealing(n_sites, partition, sizes))
    return run_trials(draw, methods, data.given, repeats, test_share, workers_of(model))
