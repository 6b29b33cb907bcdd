"""How a model was trained, with every "auto" resolved. Reports and `describe` read it; predictions do not."""

import msgspec

RECORD = "record"


class Stages(msgspec.Struct, frozen=True):
    """What a fit kept of each of its stages."""

    terms: int  # of the regression
    curves: int  # the features that have one
    site_splits: int  # in the trees that have votes: those that the sites chose,
    blind_splits: int  # and those that the coordinator made on synthetic rows
    beats_constant: bool  # some stage was shown to predict better than a constant does
    lost_to_noise: float = 0.0  # the share of what the regression could have explained that noise hid


class TrainingRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    exact: bool  # the sites' sums had no noise
    vote: str
    floor: int  # the fewest people who may name a class; in an exact job also on each side of a split
    simulated: bool  # all rows were on one machine
    masked: bool = False  # the coordinator saw only totals over the sites
    bootstrap: bool = False
    seeded_trial: bool = False  # the noise followed a seed, so the privacy guarantee does not hold
    epsilon: float | None = None  # of one training run, unless it is exact
    delta: float | None = None
    job_epsilon: float | None = None  # of that run and its validation together
    study_epsilon: float | None = None  # that its study planned for: the cohort, this job and a rerun of it
    limit_epsilon: float | None = None  # that the study set over all jobs
    names_paid: bool = False  # classes and levels were declared or selected with noise, not by the floor
    levels_paid: bool = False  # the same, for the levels alone
    runs: int = 1  # each warm start is one more run on the same rows, and under noise spends as much again
    spent: dict[str, float] = {}  # the share of the budget that each step was given
    rows: int | None = None  # all sites' rows; under noise an estimate, which counts each person once
    shares: tuple[float, ...] = ()  # of those rows: in each class, or with an event of each cause
    set_aside: float = 0.0  # the share of people whose rows were kept out of the fit, to check it
    rounds: int = 0  # in which votes were fitted
    rounds_kept: float = 0.0  # the expected number that early stopping kept
    importances: tuple[float, ...] = ()  # how much each feature lowers the loss of held-out rows, if that was measured
    stages: Stages | None = None  # with fitted votes, unless the model is of an earlier release
