"""What a model's privacy guarantee covers, and what stands outside it."""

from relayforest.diagnostics.sections import OUT_OF_BAG
from relayforest.digits import significant
from relayforest.evaluation.results import TEST, VALIDATION
from relayforest.forest.forest import Forest
from relayforest.forest.record import TrainingRecord
from relayforest.privacy.accounting import BUDGET, Budget, BudgetRecord

_SCORES = {
    TEST: "the scores of the sites' test rows",
    VALIDATION: "the scores of the validation",
    OUT_OF_BAG: "the scores of the rows set aside",
}


def budget_of(forest: Forest) -> Budget | None:
    """Of one run. None for a model without the guarantee, even if it has noise."""
    if (record := forest.record) is None:
        old = forest.section(BUDGET, BudgetRecord)
        return old.budget if old else None
    return Budget(record.epsilon, record.delta) if forest.is_private and record.epsilon and record.delta else None


def protection_of(forest: Forest) -> str:
    results = exact_results(forest)
    if (record := forest.record) is None:
        if (budget := forest.section(BUDGET, BudgetRecord)) is None:
            return "Training was not differentially private."
        uncovered = f" That guarantee does not cover {_joined(results)}." if results else ""
        return f"Training was differentially private ({budget}).{uncovered}"
    if record.exact:
        return "Training was exact: it added no noise, and was not differentially private."
    if record.seeded_trial:
        return "Noise was added, but it followed a seed, so this run has no privacy guarantee."
    runs = f" in each of {record.runs} runs, whose costs add up" * (record.runs > 1)
    sentences = [
        f"Training was differentially private ({budget_of(forest)}{runs}).",
        f"That guarantee does not cover {_joined(_read_without_noise(forest, record))}.",
        f"Nor does it cover {_joined(results)}, which had no noise." if results else "",
        *spending_of(record),
    ]
    return " ".join(filter(None, sentences))


def spending_of(record: TrainingRecord) -> list[str]:
    """Beyond the one training."""
    job, study, limit = (
        significant(one or 0, 3) for one in (record.job_epsilon, record.study_epsilon, record.limit_epsilon)
    )
    return [f"Training and validation together spent epsilon {job}."] * bool(record.job_epsilon) + [
        f"The study's planned total, for the cohort, the model and one rerun, was epsilon {study}, and its limit at "
        f"each site was {limit}."
    ] * bool(record.study_epsilon)


def exact_results(forest: Forest) -> list[str]:
    """The results without noise that the model holds."""
    results = [words for section, words in _SCORES.items() if section in forest.sections]
    return results + ([f"the calibration on {forest.calibration.rows:,} rows"] if forest.calibration else [])


def _read_without_noise(forest: Forest, record: TrainingRecord) -> list[str]:
    facts = ["the columns' names and types", "which column held the IDs", "how the files wrote their values"]
    if forest.schema.classes and not record.names_paid:
        facts.append(f"the names of the {forest.kind.categories}")
    if forest.schema.is_text.any() and not (record.names_paid or record.levels_paid):
        facts.append("the names of the levels (an earlier release named any that met the minimum cell size)")
    return [*facts, "the largest row weight, if there were weights"]


def _joined(phrases: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))
