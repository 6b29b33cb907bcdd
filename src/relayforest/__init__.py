"""Train one random forest across sites while their rows stay at home."""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from relayforest.outcomes import KINDS

__version__ = "0.4.0"

if TYPE_CHECKING:
    from relayforest.estimators.classifier import RelayForestClassifier as RelayForestClassifier
    from relayforest.estimators.loading import load as load
    from relayforest.estimators.regressor import RelayForestRegressor as RelayForestRegressor
    from relayforest.estimators.survival import RelayForestSurvival as RelayForestSurvival
    from relayforest.research.comparison import compare as compare

# Polars gives this warning, with the remedy, just before it kills the process on a processor without AVX2.
OLD_PROCESSOR = "Missing required CPU features"
warnings.filterwarnings("error", OLD_PROCESSOR, RuntimeWarning, "polars")

# Imported on first use: scikit-learn takes over a second, which the command line must not pay.
_HOMES = {name: f"estimators.{module}" for module, name in (kind.estimator for kind in KINDS.values())}
_HOMES |= {"load": "estimators.loading", "compare": "research.comparison"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
