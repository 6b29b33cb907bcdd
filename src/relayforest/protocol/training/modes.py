"""The noisy and the exact mode. Each names its own way of taking every step, and the coordinator chooses once."""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import survey_exactly, survey_on_a_grid
from relayforest.protocol.training.choosing import relay_choices
from relayforest.protocol.training.curves import ExactCurves, NoisyCurves
from relayforest.protocol.training.fit import ExactFit, Fit
from relayforest.protocol.training.growth import relay
from relayforest.protocol.training.last_fit import spare_share
from relayforest.protocol.training.leaf_steps import ExactLeafSteps, NoisyLeafSteps
from relayforest.protocol.training.regression.exact import ExactRegression
from relayforest.protocol.training.regression.formula.exact import ExactNewton
from relayforest.protocol.training.regression.formula.noisy import NoisyNewton
from relayforest.protocol.training.regression.noisy import NoisyRegression
from relayforest.settings import DEFAULT_TREES


class NoisyMode:
    survey, relay = staticmethod(survey_on_a_grid), staticmethod(relay_choices)
    fit, regression, curves, leaf_steps = Fit, NoisyRegression, NoisyCurves(), NoisyLeafSteps
    newton = NoisyNewton

    def stages(self, fit: Fit) -> list[int]:
        """The number of trees after each stage of growth. The budget pays for one."""
        return _even_stages(fit, 1)

    def n_rounds(self, fit: Fit) -> int:
        """The rounds in which each stage fits its leaves."""
        return tuning.NOISY_MULTICLASS_ROUNDS if fit.has_many_classes else tuning.NOISY_ROUNDS

    def least_floor(self, fit: Fit) -> int:
        return 0

    def rows_per_blind_leaf(self, fit: Fit) -> float | None:
        """Enough for a leaf's curvature to stand out from the noise in its sum."""
        sigma = fit.spending.sigma(spare_share(fit), fit.clip)
        for_noise = tuning.BLIND_LEAF_ROWS_PER_SIGMA / fit.multiclass_factor * sigma
        return tuning.BLIND_LEAF_ROWS + for_noise / fit.peak_curvature / fit.score_unit


class ExactMode:
    survey = staticmethod(survey_exactly)
    fit, regression, curves, leaf_steps = ExactFit, ExactRegression, ExactCurves(), ExactLeafSteps
    newton = ExactNewton

    def stages(self, fit: Fit) -> list[int]:
        settings, n_old, size = fit.batch.plan.settings, fit.n_voting, DEFAULT_TREES // 2
        if settings.n_estimators != "auto":
            return _even_stages(fit, fit.outcome.exact_stages)
        if settings.exchanges or settings.max_estimators <= n_old:
            return _even_stages(fit, 1)
        return [*range(n_old + size, settings.max_estimators, size), settings.max_estimators]

    def n_rounds(self, fit: Fit) -> int:
        is_staged = fit.outcome.exact_stages > 1 or fit.batch.plan.settings.n_estimators == "auto"
        return tuning.EXACT_ROUNDS // (2 if is_staged else 1)

    def least_floor(self, fit: Fit) -> int:
        """Small leaves learn noise before they learn broad shapes, so a first stage of several has larger ones."""
        return tuning.FIRST_STAGE_FLOOR * (not fit.n_voting and len(self.stages(fit)) > 1 and not fit.has_many_classes)

    def relay(self, fit: Fit, ids: np.ndarray, n_leaves: int, random: np.random.Generator) -> Steps[None]:
        return relay(fit.federation, fit.batch, ids, lambda _: None)

    def rows_per_blind_leaf(self, fit: Fit) -> float | None:
        """Blind splits are needed only if the sites are tiny, stop at pure leaves (multiclass), or are not asked."""
        is_tiny = fit.n_fitted < tuning.TINY_SITE_ROWS * len(fit.batch.plan.sites)
        return tuning.BLIND_LEAF_ROWS if is_tiny or fit.has_many_classes or fit.batch.plan.settings.exchanges else None


Mode = NoisyMode | ExactMode
NOISY, EXACT = NoisyMode(), ExactMode()


def _even_stages(fit: Fit, n_stages: int) -> list[int]:
    settings, n_old = fit.batch.plan.settings, fit.n_voting
    is_auto = settings.n_estimators == "auto"
    n_trees = max(min(n_old + DEFAULT_TREES, settings.max_estimators), n_old) if is_auto else settings.n_trees
    return sorted({n_old + (n_trees - n_old) * (stage + 1) // n_stages for stage in range(n_stages)} - {n_old})
