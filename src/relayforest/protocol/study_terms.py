"""What holding a copy of a study means for a real site: the consents that it gives, and the jobs that it refuses."""

from dataclasses import replace

from relayforest.errors import Refusal, SettingsError, listed
from relayforest.privacy.accounting import Budget
from relayforest.protocol.policy import Policy
from relayforest.protocol.study import NO_STUDY, Study
from relayforest.settings import Settings

_KEYS_LISTED = 5


def policy_under(study: Study, policy: Policy) -> Policy:
    """The policy with what the study adds to it."""
    # Totals with and without a site differ by that site's counts, so consent to the one is consent to the other.
    shows_own = study.masking is False or (study.validate is not None and study.validate.n_folds is None)
    settings = study.resolve(Settings())
    budget = None if settings.epsilon is None else Budget(*map(float, settings.budget()))
    return replace(
        policy,
        floor=max(policy.floor, study.floor or 1),
        unmasked=policy.unmasked or shows_own,
        exact=policy.exact or study.settings.get("exact") is True,
        budget=policy.budget or budget,
        validation=study.validate,
    )


def require_same(own: Study, theirs: Study) -> None:
    if own == theirs:
        return
    if NO_STUDY in (own, theirs):
        has, lacks = ("job", "site") if own == NO_STUDY else ("site", "job")
        raise Refusal(f"The {has} has a study file, and the {lacks} has none. Give both the agreed one, with --study.")
    keys = listed(own.differences(theirs), _KEYS_LISTED)
    raise Refusal(f"The job's study differs from the site's copy in {keys}. Give both the agreed file.")


def require_kept(study: Study, settings: Settings, masked: bool) -> None:
    """A job may name the study and yet not keep to it."""
    try:
        is_kept = study.resolve(settings) == settings and study.masking in (None, masked)
    except SettingsError:
        is_kept = False
    if not is_kept:
        raise Refusal("The job's settings or masking are not those of its study.")
