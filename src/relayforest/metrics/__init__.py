"""How good a model is: from scored rows to totals that meet the floor, and from totals to figures."""

from relayforest.metrics.evaluation import Evaluation, figure_columns
from relayforest.metrics.figures import ClassFigures, Estimate, Figures, figure_text, figures_of
from relayforest.metrics.layout import ScoreLayout
from relayforest.metrics.tally import Tally, tally_rows

__all__ = [
    "ClassFigures",
    "Estimate",
    "Evaluation",
    "Figures",
    "ScoreLayout",
    "Tally",
    "figure_columns",
    "figure_text",
    "figures_of",
    "tally_rows",
]
