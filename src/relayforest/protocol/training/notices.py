"""What a user must be told of a fit's result. It follows from the totals that the coordinator has, and no others."""

from relayforest import tuning
from relayforest.errors import notice
from relayforest.forest.record import Stages
from relayforest.protocol.schema.survey import Survey

_EXACT = "exact=True (--exact) trains without noise, but its model can give single rows away."


def notice_weak_results(survey: Survey, stages: Stages) -> None:
    is_noisy = survey.sigma > 0
    if not survey.is_outcome_found and is_noisy:
        notice(
            f"The noise that protects each person hid where the values of {survey.schema.label!r} lie, so the "
            "predictions may be on a wrong scale altogether. Give that column's `range` in a study file, raise "
            "epsilon, or train on more rows."
        )
    if not stages.beats_constant and survey.n_events:  # with one class there is nothing to predict
        causes = (
            "the noise that protects each person drowns them, " * is_noisy
            + "they are too few, or the columns tell little of the outcome"
        )
        notice(
            f"The model is not shown to predict better than a constant. It rests on {_information(survey)}. "
            f"Either {causes}.{f' {_EXACT}' * is_noisy}"
        )
    elif stages.lost_to_noise > tuning.LOST_SHARE_NOTICE:
        notice(
            f"The model rests on {_information(survey)}, and the noise that protects each person is large beside them. "
            f"It hid about {round(stages.lost_to_noise, 1):.0%} of what the regression could have explained. {_EXACT}"
        )


def notice_unnamed_classes(survey: Survey) -> None:
    others = survey.n_rows - survey.class_rows.sum()
    if survey.kind.predicts_classes and others > tuning.Z_STRONG * survey.outcome_sigma > 0:
        notice(
            f"About {others:,.0f} people have a class that is too rare at each site to be named, and the model never "
            "predicts it. To keep all classes, list them as the label's `levels` in a study file."
        )


def _information(survey: Survey) -> str:
    """Events carry the information, and not rows."""
    return survey.kind.sample_size(round(survey.n_events), "about " * (survey.sigma > 0), len(survey.schema.classes))
