"""How a model was trained, in sentences that the report, its methods paragraph and a notebook all use.

They rest on the model's record. A model of format 1 has none, so less is said of it.
"""

from relayforest.forest.forest import Forest
from relayforest.privacy.accounting import BUDGET, BudgetRecord
from relayforest.protocol.study import LEFT_OUT
from relayforest.report.page import counted

REGRESSIONS = {"classes": "logistic regression", "number": "linear regression", "survival": "Cox regression"}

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


def protection_of(forest: Forest) -> str:
    if (record := forest.record) is None:
        budget = forest.section(BUDGET, BudgetRecord)
        return (
            f"Training was differentially private ({budget})." if budget else "Training was not differentially private."
        )
    if record.exact:
        return "Training was exact: it added no noise, and was not differentially private."
    size = f"epsilon {record.epsilon:g} with delta {record.delta:g}"
    if record.seeded_trial:
        return (
            f"Noise was added as for {size}, but it followed a seed, so this is a trial without the privacy guarantee."
        )
    runs = f" in each of {record.runs} runs, whose costs add up" * (record.runs > 1)
    # A real site names what meets its own floor, which may be lower than the job's.
    common = f"at least {record.floor} people share at a site" if record.simulated else "meet a site's own floor"
    names = "the columns" if record.names_paid else f"the columns, classes and levels (those that {common})"
    return (
        f"Training was differentially private ({size}{runs}). The names of {names} are outside that guarantee, "
        "and so are the way in which the files were read and any evaluation."
    )


def caveats_of(forest: Forest) -> list[str]:
    """What a reader must know before any result."""
    record = forest.record
    applies = {origin_of(forest): record and record.simulated, protection_of(forest): record and record.seeded_trial}
    return [sentence for sentence, does in applies.items() if sentence and does]


def method_of(forest: Forest) -> list[str]:
    record, schema = forest.record, forest.schema
    if record is None or not forest.has_fitted_votes:
        relayed = forest.n_sites > 1 and not forest.settings.epsilon
        return [
            "Each tree was passed from site to site, and each site grew it further on its own rows." * relayed,
            _VOTES.get(record.vote, "") if record else "",
            "Missing values were not imputed: each split sends them to one side.",
        ]
    kind = "multinomial " * (schema.outcome == "classes" and len(schema.classes) > 2)
    kind += "cause-specific " * (schema.outcome == "survival" and len(schema.classes) > 1)
    if not record.exact:
        growth = "Sites took turns to pick the first splits among random candidates, by the exponential mechanism"
    elif forest.n_sites > 1:
        growth = "Each tree was passed from site to site, and each site grew it further on its own rows"
    else:
        growth = "The trees were grown on the rows"
    return [
        f"The fit began with a ridge-penalised {kind}{REGRESSIONS[schema.outcome]} on binned predictors, to which "
        "smoothed corrections were added where an effect was not linear.",
        f"{growth}; further splits were made on synthetic rows drawn from the fit so far.",
        f"The leaves' values were fitted to sums of the residuals in {counted(record.rounds, 'round')}"
        + ("." if record.exact else ", with each person's contribution bounded and Gaussian noise on every sum."),
        f"About {record.set_aside:.0%} of the people were set aside to choose the rounds kept and the scores' scale.",
        f"The job was limited to {exchanges} exchanges, which shortens or leaves out some of those steps."
        if (exchanges := forest.settings.exchanges)
        else "",
        *_of_outcome(forest),
        "Missing values were not imputed: they have a term of their own, and each split sends them to one side.",
    ]


def _of_outcome(forest: Forest) -> list[str]:
    if forest.schema.outcome == "number":
        return [
            "Prediction intervals come from the residuals of the rows set aside and, where those were few, of the rest."
        ]
    if forest.schema.outcome == "survival":
        return [
            "The baseline hazard is constant between the times of an agreed grid, and a second score lets a person's "
            "hazard ratio change over time."
        ]
    return []
