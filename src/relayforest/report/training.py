"""How a model was trained, in sentences that the report, its methods paragraph and a notebook all use.

They rest on the model's record. A model of format 1 has none, so less is said of it.
"""

from relayforest.forest.forest import Forest
from relayforest.forest.record import TrainingRecord
from relayforest.report.guarantee import protection_of
from relayforest.report.page import counted
from relayforest.study.study import LEFT_OUT

REGRESSIONS = {"classes": "logistic regression", "number": "linear regression", "survival": "Cox regression"}

_UNPROVEN = "The training data did not show that the model predicts better than a constant."
_VOTES = {
    "count": "Each site labelled each leaf with its majority class, and a prediction counts those labels.",
    "share": "Each site labelled each leaf with its majority class, and a prediction averages those labels' shares.",
    "pooled": "A prediction averages the shares of the classes in the leaves.",
}


def subject_of(forest: Forest) -> str:
    """What it predicts."""
    schema, n_classes = forest.schema, len(forest.schema.classes)
    if schema.outcome == "survival":
        causes = f" ({n_classes} competing causes)" * (n_classes > 1)
        return f"the time {schema.label!r} to the event {schema.event or 'event'!r}{causes}"
    return (
        f"the number {schema.label!r}"
        if schema.outcome == "number"
        else f"{schema.label!r} ({counted(n_classes, 'class')})"
    )


def model_of(forest: Forest) -> str:
    """What kind of model it is, by the stages that its fit kept. It begins a sentence."""
    trees, stages = counted(len(forest.trees), "tree"), forest.record and forest.record.stages
    if not forest.has_fitted_votes:
        return f"A random forest of {trees}"
    has_terms, has_curves, has_trees = (
        (stages.terms, stages.curves, _has_trees(forest)) if stages else (True, False, True)
    )
    added = ["curves for non-linear effects"] * bool(has_curves) + [f"corrections from {trees}"] * has_trees
    start = f"A {_regression_of(forest)}" if has_terms else "A constant model"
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
    """What a reader must know before any result."""
    record = forest.record
    applies = {origin_of(forest): record and record.simulated, protection_of(forest): record and record.seeded_trial}
    applies[_UNPROVEN] = forest.is_unproven
    return [sentence for sentence, does in applies.items() if sentence and does]


def method_of(forest: Forest) -> list[str]:
    record = forest.record
    if record is None or not forest.has_fitted_votes:
        relayed = forest.n_sites > 1 and not forest.settings.epsilon
        return [
            "Each tree was passed from site to site, and each site grew it further on its own rows." * relayed,
            _VOTES.get(record.vote, "") if record else "",
            "Missing values were not imputed: each split sends them to one side.",
        ]
    return [
        *_of_regression(forest),
        *_of_trees(forest, record),
        "" if record.exact else "Each person's contribution to every sum was bounded, and Gaussian noise was added.",
        _of_checks(forest, record),
        *_of_outcome(forest, record),
        "Missing values were not imputed: where they were common enough they have a term of their own"
        + ", and each split sends them to one side" * _has_trees(forest)
        + ".",
        _UNPROVEN * forest.is_unproven,
    ]


def _regression_of(forest: Forest) -> str:
    schema = forest.schema
    kind = "multinomial " * (schema.outcome == "classes" and len(schema.classes) > 2)
    kind += "cause-specific " * (schema.outcome == "survival" and len(schema.classes) > 1)
    return kind + REGRESSIONS[schema.outcome]


def _has_trees(forest: Forest) -> bool:
    return bool(forest.fitted_votes.leaves.steps.any())


def _of_regression(forest: Forest) -> list[str]:
    stages, n_terms = forest.record and forest.record.stages, len(forest.fitted_votes.linear.design)
    if not n_terms:
        return ["No predictor varied enough for a regression."]
    sentences = [f"The regression had {counted(n_terms, 'term')}, on binned predictors, with a ridge penalty."]
    if stages and stages.curves:
        sentences.append(
            f"A step function was added for {counted(stages.curves, 'predictor')} whose effect was not linear."
        )
    return sentences


def _of_trees(forest: Forest, record: TrainingRecord) -> list[str]:
    """A model that does not record its stages does not say who made its splits."""
    if not _has_trees(forest):
        return ["Trees were grown too, but were not shown to help, and add nothing to the predictions."]
    if not record.exact:
        at_sites = (
            "Sites took turns to pick the trees' first splits among random candidates, by the exponential mechanism."
        )
    elif forest.n_sites > 1:
        at_sites = "Each tree was passed from site to site, and each site grew it further on its own rows."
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


def _of_outcome(forest: Forest, record: TrainingRecord) -> list[str]:
    if forest.schema.outcome == "number":
        rows = "the rows set aside and, where those were few, of the rest" if record.exact else "all rows"
        return [f"Prediction intervals come from the residuals of {rows}."]
    if forest.schema.outcome == "survival":
        return [
            "The baseline hazard is constant between the times of an agreed grid"
            + ", and jumps where events pile up" * bool(len(getattr(forest.outcome, "jumps", ())))
            + ".",
            "A second score lets a person's hazard ratio change over time." * _has_tilts(forest),
        ]
    return []


def _has_tilts(forest: Forest) -> bool:
    votes = forest.fitted_votes
    return any(part.steps[:, votes.outcome.n_linear :].any() for part in (votes.bins, votes.leaves))
