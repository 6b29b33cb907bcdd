"""How a model was trained, in sentences that the report, its methods paragraph and a notebook all use.

They rest on the model's record. A model of format 1 has none, so less is said of it.
"""

import numpy as np

from relayforest.errors import counted
from relayforest.forest.forest import Forest
from relayforest.forest.record import TrainingRecord
from relayforest.report.equation import WrittenEquation
from relayforest.study.study import LEFT_OUT

_UNPROVEN = "The training data did not show that the model predicts better than a constant."
_RELAYED = "Each tree was passed from site to site, and each site grew it further on its own rows."
_VOTES = {
    "count": "Each site labelled each leaf with its majority class, and a prediction counts those labels.",
    "share": "Each site labelled each leaf with its majority class, and a prediction averages those labels' shares.",
    "pooled": "A prediction averages the shares of the classes in the leaves.",
}


def model_of(forest: Forest) -> str:
    """What kind of model it is, by the stages that its fit kept. It begins a sentence."""
    trees, stages = counted(forest.n_trees, "tree"), forest.record and forest.record.stages
    if not forest.has_fitted_votes:
        return f"A random forest of {trees}"
    has_terms, has_curves, has_trees = (
        (stages.terms, stages.curves, _has_trees(forest)) if stages else (True, False, True)
    )
    added = ["curves for non-linear effects"] * bool(has_curves) + [f"corrections from {trees}"] * has_trees
    start = f"A {forest.kind.regression_of(len(forest.schema.classes))}" if has_terms else "A constant model"
    return f"{start} with {' and '.join(added)}" if added else start


def origin_of(forest: Forest) -> str:
    """Whether the sites were real."""
    if forest.n_sites == 1:
        return ""
    if forest.record is None:
        return "The model file does not record whether the sites were real or simulated on one machine."
    if forest.record.simulated:
        return "The sites were simulated: all their rows were on one machine."
    return "The sites were separate parties, and their rows were not pooled."


def rows_left_out(forest: Forest) -> str:
    count = forest.section(LEFT_OUT, int)
    return f"Training left out {counted(count, 'row')} without an outcome." if count else ""


def caveats_of(forest: Forest) -> list[str]:
    """What a reader must know before any result, beside the guarantee."""
    applies = {origin_of(forest): forest.record and forest.record.simulated, _UNPROVEN: forest.is_unproven}
    return [sentence for sentence, does in applies.items() if sentence and does]


def method_of(forest: Forest) -> list[str]:
    record = forest.record
    if record is None or not forest.has_fitted_votes:
        relayed = forest.n_sites > 1 and not forest.settings.epsilon
        return [
            _RELAYED * relayed,
            _VOTES.get(record.vote, "") if record else "",
            "Missing values were not imputed: each split sends them to one side.",
        ]
    is_used = np.any(
        [part.steps.any(axis=0) for part in (forest.fitted_votes.bins, forest.fitted_votes.leaves)], axis=0
    )
    return [
        *_of_regression(forest),
        *_of_trees(forest, record),
        "" if record.exact else "Each person's contribution to every sum was bounded, and Gaussian noise was added.",
        _of_checks(forest, record),
        *forest.outputs().method(record.set_aside > 0 and record.exact, is_used),
        _of_missing(forest),
        _UNPROVEN * forest.is_unproven,
    ]


def _of_missing(forest: Forest) -> str:
    if forest.equation and forest.equation.design.drops_incomplete:
        return ""
    own = "Missing values were not imputed: where they were common enough they have a term of their own"
    if forest.equation:
        own = "A missing value counted as the median or the reference level, with an indicator where any were found"
    return f"{own}{', and each split sends them to one side' * _has_trees(forest)}."


def _has_trees(forest: Forest) -> bool:
    return bool(forest.fitted_votes.leaves.steps.any())


def _of_regression(forest: Forest) -> list[str]:
    stages, n_terms = forest.record and forest.record.stages, len(forest.fitted_votes.linear.design)
    if equation := WrittenEquation.of(forest):
        sentences = [f"The regression's formula was {equation.design.text}.", *equation.about_fit()]
    elif n_terms:
        sentences = [f"The regression had {counted(n_terms, 'term')}, on binned predictors, with a ridge penalty."]
    else:
        return ["No predictor varied enough for a regression."]
    if stages and stages.curves:
        sentences.append(
            f"A step function was added for {counted(stages.curves, 'predictor')} whose effect was not linear."
        )
    return sentences


def _of_trees(forest: Forest, record: TrainingRecord) -> list[str]:
    """A model that does not record its stages does not say who made its splits."""
    if not forest.n_trees:
        return []
    if not _has_trees(forest):
        return ["Trees were grown too, but were not shown to help, and add nothing to the predictions."]
    if not record.exact:
        at_sites = (
            "Sites took turns to pick the trees' first splits among random candidates, by the exponential mechanism."
        )
    elif forest.n_sites > 1:
        at_sites = _RELAYED
    else:
        at_sites = "The trees were grown on the rows."
    site_splits, blind_splits = (record.stages.site_splits, record.stages.blind_splits) if record.stages else (0, 0)
    which = "Further" if site_splits else "The trees'"
    return [
        at_sites * bool(site_splits),
        f"{which} splits were made on synthetic rows drawn from the fit so far." * bool(blind_splits),
        f"The leaves' values were fitted to sums of the residuals in {counted(record.rounds, 'round')}.",
    ]


def _of_checks(forest: Forest, record: TrainingRecord) -> str:
    sentences = []
    if (limit := forest.settings.exchanges) is not None:
        sentences.append(f"The job was limited to {limit} exchanges.")
    if record.rounds > 1:
        share = f"{record.set_aside:.0%}"
        sentences.append(f"About {share} of the people were set aside to choose how much of the trees was kept.")
    return " ".join(sentences)
