"""An experiment for each result of the theory. Each sets prediction beside measurement, on the product's own code."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayforest.errors import Notice, SettingsError
from relayforest.research.experiments import (
    ablation,
    bootstraps,
    certificates,
    consistency,
    disclosure,
    labels,
    minimax,
    out_of_bag,
    relatives,
    relay,
    selection,
    votes,
)
from relayforest.research.experiments.findings import Check, Experiment, Figure, Outcome, Sheet
from relayforest.research.experiments.lab import Lab

EXPERIMENTS: dict[str, Experiment] = {
    experiment.name: experiment
    for experiment in (
        selection.calibration,
        selection.bias,
        selection.informative,
        relay.order,
        bootstraps.resampling,
        votes.convergence,
        votes.stability,
        votes.settling,
        labels.majority,
        labels.all_labels,
        bootstraps.correlation,
        consistency.consistency,
        relay.cost,
        disclosure.privacy,
        out_of_bag.out_of_bag,
        out_of_bag.breiman,
        relatives.boundaries,
        relatives.iris,
        certificates.tails,
        certificates.certificate,
        minimax.packing,
        minimax.least_squares,
        minimax.rate,
        ablation.ablation,
    )
}


def chosen(names: Sequence[str]) -> list[Experiment]:
    """These experiments in their usual order, or all for no name."""
    if unknown := [name for name in names if name not in EXPERIMENTS]:
        raise SettingsError(f"There is no experiment {unknown[0]!r}. Choose from {', '.join(EXPERIMENTS)}.")
    return [experiment for name, experiment in EXPERIMENTS.items() if name in names or not names]


def perform(experiment: Experiment, seed: int, quick: bool) -> Outcome:
    """Its random numbers depend on the seed and its name, so it comes out the same alone or with others."""
    lab = Lab(np.random.default_rng([seed, *experiment.name.encode()]), quick)
    with warnings.catch_warnings(action="ignore", category=Notice):  # the sites differ on purpose
        findings = list(experiment.run(lab))
    by_kind: list[Any] = [[one for one in findings if isinstance(one, kind)] for kind in (Check, Figure, Sheet)]
    return Outcome(experiment, *by_kind)
