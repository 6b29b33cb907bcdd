"""The methods paragraph of a paper, from a model and its evaluation."""

import platform

import numba
import numpy as np

from relayforest import __version__
from relayforest.forest.forest import Forest
from relayforest.metrics.evaluation import Evaluation
from relayforest.privacy.accounting import BUDGET, BudgetRecord
from relayforest.report.page import counted

_CLASSES_COUNTED = 6
_TESTED = "The model was evaluated on {rows}"
_DESIGNS = {
    "leave-site-out": "Each site in turn was left out of training and scored by a forest trained on the others: {rows}",
    "kfold": "The training procedure was evaluated by {folds}-fold cross-validation within the sites, on {rows}",
}


def methods_paragraph(forest: Forest, evaluation: Evaluation) -> str:
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, Numba {numba.__version__}"
    sentences = [
        *_training(forest),
        *_calibration(forest),
        *_evaluation(evaluation),
        f"The figures were computed with relayforest {__version__} ({versions}).",
    ]
    return " ".join(sentences)


def _training(forest: Forest) -> list[str]:
    schema = forest.schema
    changed = [f"{name}={value!r}" for name, value in forest.settings.changes().items()]
    sentences = [
        f"A random forest of {counted(len(forest.trees), 'tree')} was trained at {counted(forest.n_sites, 'site')} "
        f"to predict {schema.label!r} ({counted(len(schema.classes), 'class')}) "
        f"from {counted(len(schema.features), 'predictor')}."
    ]
    if budget := forest.section(BUDGET, BudgetRecord):
        sentences.append(f"Training was differentially private ({budget}); the evaluation is outside that budget.")
    elif forest.n_sites > 1:
        sentences.append("The trees were passed from site to site, and the sites' rows were not pooled for training.")
    sentences.append("Missing values were not imputed: each split sends them to one side.")
    sentences.append(f"Settings were the defaults{', except for ' + ', '.join(changed) if changed else ''}.")
    return sentences


def _calibration(forest: Forest) -> list[str]:
    if (calibration := forest.calibration) is None:
        return []
    sentences = [f"Probabilities were recalibrated by logistic scaling on {counted(calibration.rows, 'further row')}."]
    if calibration.threshold is not None:
        name = forest.schema.classes[calibration.positive]
        sentences.append(f"The class {name!r} was predicted where its risk was at least {calibration.threshold:g}.")
    return sentences


def _evaluation(evaluation: Evaluation) -> list[str]:
    overall = evaluation.overall
    rows = f"{counted(overall.rows, 'row')} from {counted(evaluation.n_sites, 'site')}"
    if len(overall.classes) <= _CLASSES_COUNTED:
        rows += f" ({', '.join(f'{one.rows:,} of class {one.name!r}' for one in overall.classes)})"
    design, _, folds = (evaluation.design or "").partition(":")
    sentences = [_DESIGNS.get(design, _TESTED).format(rows=rows, folds=folds) + "."]
    groups = [f"for {counted(len(evaluation.by_site), 'site')}"] if evaluation.by_site else []
    if evaluation.by_subgroup:
        groups.append(f"for {counted(len(evaluation.by_subgroup), 'subgroup')} by {evaluation.subgroup!r}")
    if groups:
        sentences.append(f"ClassifierMetrics are also given {' and '.join(groups)}.")
    if evaluation.floor > 1:
        sentences.append(
            f"Sites reported only totals over groups of at least {evaluation.floor} rows with neighbouring scores, "
            "so counts and figures can differ slightly from those of the pooled rows."
        )
    sentences.append(
        "Discrimination is the area under the ROC curve"
        f"{'' if len(overall.classes) == 2 else ' (each class against the rest, averaged)'}, with a 95% interval from "
        "DeLong's variance on the logit scale. Calibration slope and intercept come from logistic regressions of the "
        "outcome on the logit of its risk, with Wald intervals. Accuracy, sensitivity and specificity have exact "
        "binomial intervals. The Brier score and the net benefit over a range of thresholds are also reported."
    )
    return sentences
