"""Running a study's job over a `DirectFederation`."""

from direct_federation import SEED

from relayforest.protocol.jobs.forests import ScoringJob, TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.settings import Settings

NAMES = "basel", "hungary", "ohio"
WARY = Policy(unmasked=False, scores_by_site=True)


def carried_out(federation, study, saved=None, restart=True, **changes):
    settings = study.resolve(Settings(None if study.settings.get("n_estimators") == 0 else 4, random_state=SEED))
    kind, own = (ScoringJob, {}) if saved else (TrainingJob, {"design": study.validate})
    fields = {"settings": settings, "sites": federation.names, "study": study} | own | changes
    job = kind(study.rules.outcome or "outcome", **fields)
    coordinator = CoordinatorRun(job, federation.folder / "coordinator", None, 1, restart, saved)
    coordinator.hand_over(federation, forest := coordinator.compute(federation))
    return forest
