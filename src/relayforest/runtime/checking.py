"""The totals that the sites would be shown before growth, without the growth."""

from collections.abc import Mapping

from relayforest.errors import DataError
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import PublicSchema
from relayforest.protocol.schema.totals import ShowTotals, totals_shown
from relayforest.runtime.local import carry, simulated_sites
from relayforest.settings import Settings
from relayforest.tables.rows import Rows
from relayforest.threads import Workers


def totals_for(
    parts: Mapping[str, Rows], settings: Settings, given: PublicSchema, workers: Workers
) -> dict[str, ShowTotals]:
    coordinator = Coordinator(Federation(parts), settings, given)
    return carry(_until_totals(coordinator), simulated_sites(parts, 0, workers), workers)


def _until_totals(coordinator: Coordinator) -> Steps[dict[str, ShowTotals]]:
    steps = coordinator.run()
    requests = next(steps)
    while not (shown := totals_shown(requests)):
        if len(coordinator.federation.sites) < 2:
            raise DataError("There is only one site with rows. Give each site's file, or name a --site-column.")
        requests = steps.send((yield requests))
    return shown
