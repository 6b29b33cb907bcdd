"""The page for an ethics board: what leaves each site under a study, and to whom."""

import datetime
from collections.abc import Sequence

from relayforest.protocol.jobs.cohorts import cohort_terms
from relayforest.protocol.jobs.costs import model_terms, study_costs
from relayforest.protocol.jobs.disclosure import disclosures
from relayforest.protocol.policy import LEAST_SITES, TOTAL_LIMIT
from relayforest.report.glossary import terms_in
from relayforest.report.page import render
from relayforest.settings import Settings
from relayforest.study.column_rule import ColumnRule
from relayforest.study.study import Study


def annex_page(
    study: Study, file: str, fingerprint: str, sites: Sequence[str], are_all: bool, coordinator: str | None
) -> str:
    """`fingerprint` is the SHA-256 of the study's `file`. Names that are not given get a line to write on.

    Unless the `sites` are said to be all, the figures are those of as many sites as spend the most.
    """
    rules = study.rules
    names = dict.fromkeys([*(rules.outcome.names if rules.outcome else ()), *(rules.features or ()), *rules.columns])
    settings, may_lack = study.resolve(Settings()), not are_all or len(sites) < max(len(rules.sites), 2)
    terms = model_terms(study, settings, None if may_lack else len(sites))
    described = study.for_cohort()
    cohort = cohort_terms(described, study.cohort_settings(Settings()), terms.sites, masked=terms.masked)
    names |= dict.fromkeys([*rules.scoring_names, *filter(None, [study.by])])
    of_model = disclosures(terms)
    return render(
        "annex.html",
        study=study,
        file=file,
        fingerprint=fingerprint,
        sites=sites,
        coordinator=coordinator,
        today=datetime.date.today(),
        terms=terms,
        may_lack=may_lack,
        cohort=cohort,
        costs=study_costs(study, settings, len(terms.sites)),
        most=study_costs(study, settings, None),
        disclosures=of_model,
        of_cohort=[one for one in disclosures(cohort) if one not in of_model],
        columns={
            name: (described.rules.all_columns | rules.aside).get(name, ColumnRule()).in_words() for name in names
        },
        purposes=_purposes(study),
        least_sites=LEAST_SITES,
        default_limit=TOTAL_LIMIT.epsilon,
        terms_in=terms_in,
    )


def _purposes(study: Study) -> dict[str, str]:
    """For each column that is read but is no feature, what it is read for."""
    rules = study.rules
    uses = {name: ["to judge the model"] for name in rules.aside}
    if study.by and (study.cohort_rules is not None or study.by in uses):
        uses.setdefault(study.by, []).insert(0, "to describe the cohort")
    return {name: f"only {' and '.join(own)}" for name, own in uses.items()}
