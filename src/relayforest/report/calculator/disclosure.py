"""What a calculator's file tells of the people who trained the model. It holds less than the model's own file."""

from relayforest.forest.forest import Forest
from relayforest.report.calculator.scoring import needs_trees
from relayforest.report.guarantee import budget_of

_EXACT_TREES = (
    "The model was trained without noise, and the file holds all of its trees. From their splits and leaves a reader "
    "can often tell whether a person was in the training rows, and what that person's outcome was."
)
_EXACT_REGRESSION = (
    "The model was fitted without noise. The file holds no trees, but a regression's exact coefficients and a summary "
    "of each column, such as its typical value and usual range. That tells far less than trees would. But a term that "
    "rests on few people can show their outcomes, and a reader who knows all other rows can learn of the last."
)
_EXACT_CURVES = "Its curves are exact too, and a step that rests on few people can show their outcomes."
_EXACT_BASELINE = "Its baseline hazard is exact too, and can show when single events happened."
_EXACT_EDGES = "The points at which it cuts numbers into bins can lie at or next to single people's values."
_EXACT_LEVELS = "It may name levels that only a few people have."
_SEEDED = (
    "The model's noise followed a seed, so it has no privacy guarantee. The file does not hold the seed, but a reader "
    "who guesses it and knows all other rows can test a guess about the last."
)
_OLD_LEVELS = (
    "An earlier release named the model's levels without noise, so the file may list a text that only a few people "
    "share, such as a rare diagnosis."
)
_CALIBRATION = (
    "The model was recalibrated without noise, and no guarantee covers the rows that were used for that. The file "
    "holds a few numbers that were fitted to them, from which a reader who knows all of those rows but one can "
    "often work out the last one's outcome."
)


def given_away(forest: Forest, has_edges: bool) -> list[str]:
    """In sentences, what the file holds outside the guarantee. Empty if the guarantee covers it.

    The layout of the sites' tables is the guarantee's standing exception, and `guarantee_of` names it.
    """
    record, is_seeded = forest.record, bool(forest.record and forest.record.seeded_trial)
    is_exact = budget_of(forest) is None and not is_seeded
    has_trees = not forest.has_fitted_votes or (needs_trees(forest) and forest.trees.sizes.any())
    has_curves = not (record and record.stages) or record.stages.curves > 0
    has_levels = any(one.levels for one in forest.schema.features)
    applies = {
        _EXACT_TREES: is_exact and has_trees,
        _EXACT_REGRESSION: is_exact and not has_trees,
        _EXACT_CURVES: is_exact and not has_trees and has_curves,
        _EXACT_BASELINE: is_exact and forest.outcome.has_baseline,
        _EXACT_EDGES: is_exact and has_edges,
        _EXACT_LEVELS: is_exact and has_levels,
        _SEEDED: is_seeded,
        _OLD_LEVELS: not is_exact and has_levels and record and not (record.names_paid or record.levels_paid),
        _CALIBRATION: forest.calibration,
    }
    return [sentence for sentence, does in applies.items() if does]


def guarantee_of(forest: Forest) -> str:
    """Empty for a model that has none."""
    if (budget := budget_of(forest)) is None:
        return ""
    record = forest.record
    runs = f", in each of {record.runs} runs whose costs add up" if record and record.runs > 1 else ""
    has_free_classes = forest.schema.classes and not (record and record.names_paid)
    return (
        f"Training was differentially private ({budget}{runs}). That limits what this file can reveal about any one "
        "person in the training rows. It does not cover how the tables were laid out: the columns' names, types and "
        "units, the codes for missing values, "
        + f"the names of the {forest.kind.categories}, " * bool(has_free_classes)
        + "which column held the IDs, and the largest row weight if there were weights."
    )
