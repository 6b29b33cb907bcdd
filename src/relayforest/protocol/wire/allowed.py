"""Every job and every request that a real site takes. Any other is refused."""

from relayforest.protocol.cohort.requests import (
    CheckUnits,
    CountCohort,
    CountMagnitudes,
    CountSiteCohort,
    NameLevels,
    OfferParts,
)
from relayforest.protocol.evaluation.out_of_bag.disagreement import NameMajorities
from relayforest.protocol.evaluation.out_of_bag.requests import (
    AddMeans,
    CountDonors,
    CountErrors,
    CountSettled,
    ScoreOutOfBag,
)
from relayforest.protocol.evaluation.scores import OfferScores, Score, ScoreAlone
from relayforest.protocol.evaluation.set_aside import ScoreSetAside
from relayforest.protocol.evaluation.validation import ScoreHeldOut
from relayforest.protocol.jobs.cohorts import CohortJob, DeliverCohort
from relayforest.protocol.jobs.forests import HandOver, ScoringJob, TrainingJob
from relayforest.protocol.masks.keys import OfferKey
from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.messages import Request
from relayforest.protocol.schema.columns import Describe
from relayforest.protocol.schema.edges import CountCells
from relayforest.protocol.schema.level_counts import CountClasses, CountLevels
from relayforest.protocol.schema.paid_names import SelectNames
from relayforest.protocol.schema.values import CountValues
from relayforest.protocol.side_by_side import SideBySide
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.training.choosing import ChooseSplits
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import Label
from relayforest.protocol.training.regression.formula.sums import SumFormula
from relayforest.protocol.training.regression.sums import SumGradient, SumProducts
from relayforest.protocol.training.sums import (
    CheckStep,
    SumByBin,
    SumByLeaf,
    SumErrors,
    Summarise,
    SumVariances,
)

JOBS = TrainingJob, ScoringJob, CohortJob

# In the order of a job, in which `site --check` and the annex list them.
ALLOWED: tuple[type[Request], ...] = (
    Describe,
    OfferKey,
    Masked,
    SideBySide,
    CountLevels,
    CountClasses,
    CountCells,
    SelectNames,
    OfferParts,
    NameLevels,
    CountMagnitudes,
    CountCohort,
    CountSiteCohort,
    CheckUnits,
    DeliverCohort,
    CountValues,
    Summarise,
    SumProducts,
    SumGradient,
    SumFormula,
    SumVariances,
    SumByBin,
    ChooseSplits,
    Grow,
    SumByLeaf,
    CheckStep,
    SumErrors,
    SumsAtOnce,
    Label,
    OfferScores,
    Score,
    ScoreAlone,
    ScoreHeldOut,
    ScoreSetAside,
    ScoreOutOfBag,
    CountSettled,
    CountErrors,
    CountDonors,
    AddMeans,
    NameMajorities,
    HandOver,
)
