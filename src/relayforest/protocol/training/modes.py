"""The two modes of a fit. Each names its own way of taking every step, and the pipeline chooses one once."""

import numpy as np

from relayforest.protocol.messages import Steps
from relayforest.protocol.training import votes
from relayforest.protocol.training.choosing import relay_choices
from relayforest.protocol.training.curves import ExactCurves, NoisyCurves
from relayforest.protocol.training.fit import ExactFit, Fit
from relayforest.protocol.training.growth import relay
from relayforest.protocol.training.linear_start import ExactRegression, NoisyRegression
from relayforest.settings import DEFAULT_TREES

_ROWS_A_LEAF, _ROWS_A_NOISE = 10, (40, 16)  # a blind leaf is to hold the first, and the second for each unit of noise
# An exact job has blind splits where sites are too small to cut finely, or stop at a leaf of one class.
_TINY_SITE, _TINY_LEAF, _LEAF_OF_CLASSES = 100, 5, 8
_LOPSIDED = 0.3
_COARSE_FLOOR = 8  # in the first stage: small leaves learn noise before they learn broad shapes
_TREES_A_STAGE = 50  # with n_estimators="auto"


class NoisyMode:
    fit, regression, curves, votes = Fit, NoisyRegression, NoisyCurves(), votes.NoisyVotes

    def stages(self, fit: Fit) -> list[int]:
        return _even_stages(fit, 1)

    def least_floor(self, fit: Fit, n_stages: int) -> int:
        return 0

    def relay(self, fit: Fit, ids: np.ndarray, random: np.random.Generator) -> Steps[None]:
        return relay_choices(fit, ids, random)

    def rows_a_blind_leaf(self, fit: Fit) -> float | None:
        return _ROWS_A_LEAF + _ROWS_A_NOISE[fit.has_many_classes] * votes.noise_a_tree(fit, fit.spending.left * 0.8)

    def n_rounds(self, n_stages: int) -> int:
        return votes.NOISY_ROUNDS

    def misleads_the_mean(self, fit: Fit) -> bool:
        return False


class ExactMode:
    fit, regression, curves, votes = ExactFit, ExactRegression, ExactCurves(), votes.ExactVotes

    def stages(self, fit: Fit) -> list[int]:
        settings, n_old = fit.batch.plan.settings, fit.n_voting
        if settings.n_estimators != "auto":
            # Amounts gain from trees grown on later residuals; classes gain more from fitting all trees together.
            return _even_stages(fit, 1 if fit.batch.schema.outcome == "classes" else 2)
        if settings.exchanges or settings.max_estimators <= n_old:
            return _even_stages(fit, 1)
        return [*range(n_old + _TREES_A_STAGE, settings.max_estimators, _TREES_A_STAGE), settings.max_estimators]

    def least_floor(self, fit: Fit, n_stages: int) -> int:
        return _COARSE_FLOOR * (not fit.n_voting and n_stages > 1 and not fit.has_many_classes)

    def relay(self, fit: Fit, ids: np.ndarray, random: np.random.Generator) -> Steps[None]:
        return relay(fit.federation, fit.batch, ids, lambda _: None)

    def rows_a_blind_leaf(self, fit: Fit) -> float | None:
        if fit.n_fitted < _TINY_SITE * len(fit.batch.plan.sites):
            return _TINY_LEAF
        return _LEAF_OF_CLASSES if fit.has_many_classes or fit.batch.plan.settings.exchanges else None

    def n_rounds(self, n_stages: int) -> int:
        return votes.EXACT_ROUNDS // min(n_stages, 2)

    def misleads_the_mean(self, fit: Fit) -> bool:
        """Trees that know their rows by heart move the mean only where most rows lie on one side of the link."""
        return not fit.n_voting and fit.survey.n_events < _LOPSIDED * fit.survey.n_rows


Mode = NoisyMode | ExactMode


def _even_stages(fit: Fit, n_stages: int) -> list[int]:
    """The number of trees after each stage of growth."""
    settings, n_old = fit.batch.plan.settings, fit.n_voting
    is_auto = settings.n_estimators == "auto"
    n_trees = max(min(n_old + DEFAULT_TREES, settings.max_estimators), n_old) if is_auto else settings.n_trees
    return sorted({n_old + (n_trees - n_old) * (stage + 1) // n_stages for stage in range(n_stages)} - {n_old})
