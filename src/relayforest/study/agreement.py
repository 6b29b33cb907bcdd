"""The jobs that a real site refuses because they depart from its copy of the study."""

from relayforest.errors import Refusal, SettingsError, listed
from relayforest.settings import Settings
from relayforest.study.study import NO_STUDY, Study

_KEYS_LISTED = 5


def require_same(own: Study, theirs: Study) -> None:
    own, theirs = own.without_sites(), theirs.without_sites()
    if own == theirs:
        return
    if NO_STUDY in (own, theirs):
        has, lacks, who = ("job", "site", "site") if own == NO_STUDY else ("site", "job", "coordinator")
        raise Refusal(f"The {has} has a study file, and the {lacks} has none. Add --study FILE to the {who}'s command.")
    keys = listed(own.differences(theirs), _KEYS_LISTED)
    raise Refusal(f"The job's study differs from the site's copy in {keys}. Give both the agreed file.")


def require_kept(study: Study, settings: Settings, masked: bool, is_cohort: bool = False) -> None:
    """A job may name the study and yet not keep to it."""
    try:
        resolved = study.cohort_settings(settings) if is_cohort else study.resolve(settings)
        is_kept = resolved == settings and study.masking in (None, masked)
    except SettingsError:
        is_kept = False
    if not is_kept:
        raise Refusal("The job's settings or masking are not those of its study.")
    for key in () if is_cohort else ("formula", "incomplete"):
        if getattr(settings, key) != study.settings.get(key, getattr(Settings, key)):
            raise Refusal(
                f"A site takes `{key}` only from its own study file. Put it there, and give all the same file."
            )
