"""The methods paragraph of a paper, from a model and its evaluation."""

import platform

import numba
import numpy as np

from relayforest import __version__
from relayforest.digits import significant
from relayforest.errors import counted
from relayforest.evaluation.results import Evaluation, positive_of
from relayforest.forest.forest import Forest
from relayforest.metrics.catalogue import METRICS
from relayforest.outcomes import kind_named
from relayforest.report.guarantee import protection_of
from relayforest.report.training import method_of, model_of, origin_of, rows_left_out

_TESTED = "The model was evaluated on {rows}"
_IN_GROUPS = "The training procedure was evaluated by leaving sites out, on {rows}"
_SCHEMES = {
    "leave-site-out": "Each site in turn was left out of training and scored by a model trained on the others: {rows}",
    "kfold": "The training procedure was evaluated by {folds}-fold cross-validation within the sites, on {rows}",
}


def methods_paragraph(forest: Forest, evaluation: Evaluation | None) -> str:
    subject = forest.kind.subject(forest.outcome_columns.keys, len(forest.schema.classes))
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, Numba {numba.__version__}"
    sentences = [
        f"{model_of(forest)} was trained at {counted(forest.n_sites, 'site')} "
        f"to predict {subject} from {counted(len(forest.schema.features), 'predictor')}.",
        f"The outcome is{forest.outcome.unit_phrase}." * bool(forest.outcome.unit),
        origin_of(forest),
        rows_left_out(forest),
        *method_of(forest),
        protection_of(forest),
        _settings(forest),
        *_calibration(forest),
        *_decision(forest),
        *([*_design(evaluation), *_metrics(evaluation)] if evaluation else ()),
        f"The results were computed with relayforest {__version__} ({versions}).",
    ]
    return " ".join(filter(None, sentences))


def _settings(forest: Forest) -> str:
    changes = forest.settings.changes()
    changes.pop("positive", None)  # it has a sentence of its own, and may have been changed since training
    changes.pop("formula", None)
    if forest.is_private:
        changes.pop("random_state", None)  # it does not reproduce the noise, and so not the model
    changed = ", ".join(f"{name}={value!r}" for name, value in changes.items())
    return f"Settings were the defaults{', except for ' + changed if changed else ''}."


def _calibration(forest: Forest) -> list[str]:
    if (calibration := forest.calibration) is None:
        return []
    rows = counted(calibration.rows, "row")
    if calibration.slope == 1:  # intercepts alone may come from training rows
        return [f"The intercept was updated to the outcomes of {rows}."]
    return [f"The predictions were recalibrated on {rows} that the trees had not seen."]


def _decision(forest: Forest) -> list[str]:
    if (threshold := forest.threshold) is None:
        return ["The predicted class is the likeliest one."] * (forest.n_predictions > 2)
    # A risk that is exactly on the threshold goes to the class that it was set for, or else to the first.
    on_it = forest.calibration.positive if forest.calibration and forest.calibration.threshold else 0
    reached = "at least" if on_it == positive_of(forest) else "above"
    return [
        f"The positive class is {forest.schema.classes[positive_of(forest)]!r}.",
        f"It was predicted where its risk was {reached} {significant(threshold, 10)}.",
    ]


def _design(evaluation: Evaluation) -> list[str]:
    overall = evaluation.overall
    rows = f"{counted(overall.rows, 'row')} from {counted(evaluation.n_sites, 'site')}"
    rows += f" ({counts})" if (counts := overall.counts_in_words()) else ""
    design, _, folds = (evaluation.design or "").partition(":")
    scheme = _IN_GROUPS if evaluation.site_groups else _SCHEMES.get(design, _TESTED)
    sentences = [scheme.format(rows=rows, folds=folds) + ".", evaluation.about_folds, evaluation.omission]
    groups = [f"for {counted(len(evaluation.by_site), 'site')}"] if evaluation.by_site else []
    if evaluation.by_subgroup:
        groups.append(f"for {counted(len(evaluation.by_subgroup), 'subgroup')} by {evaluation.subgroup!r}")
    if groups:
        sentences.append(f"Results are also given {' and '.join(groups)}.")
    if evaluation.floor > 1:
        sentences.append(
            f"The results come from totals over groups of at least {evaluation.floor} people with neighbouring scores, "
            "in which a smaller count is shown as none or as a whole group. So those that are marked as approximate "
            "can differ from those of the pooled rows, which their intervals do not allow for."
        )
    return sentences


def _existing_score(evaluation: Evaluation) -> list[str]:
    overall = evaluation.overall
    if not ((against := overall.against) and against.comparisons):
        return []
    about, titles = "about " * bool(against.approximate), {METRICS[one.metric].title: 0 for one in against.comparisons}
    rows = "the same rows"
    if against.rows_without:
        rows = f"the {about}{counted(against.rows, 'row')} that had it ({about}{against.rows_without:,} were left out)"
    return [
        f"The model was compared with the existing score {against.column!r} on {rows}, by paired differences "
        f"({', '.join(titles)}) with Wald intervals from the rows' influence functions.",
        overall.score_meaning(against),
    ]


def _metrics(evaluation: Evaluation) -> list[str]:
    overall = evaluation.overall
    sentences = overall.method(evaluation.positive)
    if overall.people:
        about = "about " * ("people" in overall.approximate)
        sentences.append(
            f"The rows are those of {about}{overall.people:,} people, and the intervals allow for that clustering."
        )
    if overall.linear:
        sentences.append("The regression alone was scored on the same rows, with paired intervals for the differences.")
    sentences += _existing_score(evaluation)
    if len(evaluation.by_site) > 1:
        main = dict.fromkeys(METRICS[one.metric] for one in overall.main(evaluation.positive))
        from_counts = ", ".join(one.title for one in main if one.pooling in ("share", "bounded"))
        has_intercept = kind_named(overall.outcome).predicts_risks and METRICS["calibration_intercept"] in main
        models = [f"a beta-binomial model of effective counts ({from_counts})"] * bool(from_counts)
        models += ["a binomial-normal model (calibration intercept)"] * has_intercept
        models += ["Paule and Mandel's variance (the other metrics)"] * any(one.pooling == "plain" for one in main)
        sentences.append(
            "The sites' results were summarised by random-effects meta-analysis, with an interval from the t "
            f"distribution{' and a 95% prediction interval' * (len(evaluation.by_site) > 2)}, "
            f"using {'; '.join(models)}."
        )
    return sentences
