"""The metrics of a model's out-of-bag, validation and test rows, after the command that made it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relayforest.evaluation.results import Evaluation
    from relayforest.forest.forest import Forest


def metrics_summary(forest: "Forest") -> dict[str, Any]:
    if not forest.sections:  # a plain model does not pay for importing the metrics
        return {}
    from relayforest.cli.diagnostics import diagnostics_summary
    from relayforest.evaluation.columns import evaluation_summary

    evaluations = {name: evaluation_summary(evaluation) for name, evaluation in _evaluations(forest).items()}
    return diagnostics_summary(forest) | evaluations


def print_metrics(forest: "Forest") -> None:
    if not forest.sections:
        return
    from relayforest.cli.diagnostics import print_diagnostics
    from relayforest.cli.evaluation import print_evaluation

    print_diagnostics(forest)
    for evaluation in _evaluations(forest).values():
        print_evaluation(evaluation)


def _evaluations(forest: "Forest") -> dict[str, "Evaluation"]:
    from relayforest.evaluation.results import TEST, VALIDATION, Evaluation

    return {name: found for name in (VALIDATION, TEST) if (found := forest.section(name, Evaluation))}
