"""What a calculator's file tells of the people who trained the model. It holds less than the model's own file."""

from relayforest.forest.forest import Forest
from relayforest.report.calculator.scoring import needs_trees
from relayforest.report.guarantee import budget_of

_EXACT_TREES = (
    "The model was trained without noise, and the file holds all of its trees. From their splits and leaves a reader "
    "can often tell whether a person was in the training rows, and what that person's outcome was."
)
_EXACT_REGRESSION = (
    "The model was fitted without noise. The file holds no trees, but the regression's exact coefficients and a "
    "summary of each column: its levels, or its typical value and usual range. That is about what a paper prints, but "
    "with all digits. A term that rests on few people, such as a rare level, can show their outcomes, and a reader who "
    "knows all other rows can work out the last."
)
_EXACT_EDGES = (
    "The file also holds the points at which numbers are cut into bins, which can lie close to single people's values."
)
_EXACT_BASELINE = "Its baseline hazard is exact too, and can show when single events happened."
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
    "holds a few numbers that were fitted to them, from which a reader who knows all of those rows but one can work "
    "out the last one's outcome."
)


def given_away(forest: Forest, has_edges: bool) -> list[str]:
    """In sentences, what the file holds outside the guarantee. None if the guarantee covers it.

    The layout of the sites' tables is the guarantee's standing exception, and `guarantee_of` names it.
    """
    record, sentences = forest.record, []
    if record and record.seeded_trial:
        sentences.append(_SEEDED)
    elif budget_of(forest) is None:
        has_splits = needs_trees(forest) and forest.trees.sizes.any()
        sentences.append(_EXACT_TREES if has_splits or not forest.has_fitted_votes else _EXACT_REGRESSION)
        sentences += [_EXACT_EDGES] * has_edges + [_EXACT_BASELINE] * forest.outcome.has_baseline
    has_levels = any(one.levels for one in forest.schema.features)
    if record and has_levels and not (record.exact or record.names_paid or record.levels_paid):
        sentences.append(_OLD_LEVELS)
    return sentences + [_CALIBRATION] * bool(forest.calibration)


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
