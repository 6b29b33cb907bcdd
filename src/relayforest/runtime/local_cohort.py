"""Describing a cohort whose sites are all in this process."""

from collections.abc import Mapping

from relayforest.cohort.checks import notice_codes, notice_units, of_the_fewer, own_units
from relayforest.cohort.people import one_row_each, with_outcome
from relayforest.cohort.results import Cohort
from relayforest.data.rows import Rows
from relayforest.protocol.cohort.steps import CohortRunner
from relayforest.protocol.jobs.cohorts import cohort_terms
from relayforest.protocol.pool import POOL
from relayforest.runtime.local import carry
from relayforest.runtime.simulation import Pool, simulated_sites
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema
from relayforest.study.study import Study
from relayforest.threads import ONE_THREAD, Workers


def describe_cohort(
    parts: Mapping[str, Rows], settings: Settings, study: Study, given: PublicSchema, workers: Workers = ONE_THREAD
) -> Cohort:
    """`parts` may have rows without an outcome. `study` and `settings` are those for the cohort."""
    terms = cohort_terms(study, settings, parts, simulated=True)
    people, job = {site: one_row_each(rows) for site, rows in parts.items()}, CohortRunner(terms, study, given)
    sites = simulated_sites(people, settings.random_state or 0, workers, terms)
    cohort = carry(job.steps(), {**sites, POOL: Pool(sites, job.federation)}, workers)
    # Each site's own check is sharper than the page's, which rests on noisy counts. It stays on this screen.
    people = {site: with_outcome(rows) for site, rows in people.items()}
    found = [
        one for site, rows in people.items() for one in own_units(site, rows, cohort.sizes, given.label, given.kind)
    ]
    notice_units(of_the_fewer([*cohort.findings, *found]))
    for site, rows in people.items():
        notice_codes(cohort, rows, site)
    return cohort
