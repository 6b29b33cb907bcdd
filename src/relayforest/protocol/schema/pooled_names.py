"""Names from the pooled rows of a simulation, which keep each site's spellings."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from relayforest.data.names import case_twins, merge_names
from relayforest.data.people import count_people
from relayforest.data.rows import Rows
from relayforest.data.table import Levels
from relayforest.protocol.messages import Request
from relayforest.protocol.policy import Basis
from relayforest.protocol.site import Site


class NamePooledClasses(Request, frozen=True, eq=False):
    """The classes that meet the floor at all sites together. No real site is asked this."""

    basis: ClassVar[Basis] = "names"

    floor: int

    def answer(self, site: Site) -> list[str]:
        labels = site.rows.labels.classes().used()
        names = spellings_merged(labels.names, site, lambda rows: rows.labels.classes(), self.floor)
        people = count_people(site.rows, labels.positions_in(names, singly=True), len(names))
        return [names[at] for at in np.flatnonzero(people >= self.floor)]


def spellings_merged(names: Sequence[str], site: Site, column_of: Callable[[Rows], Levels], floor: int) -> list[str]:
    """As between real sites, names that differ only in case are one, unless both meet the floor at one site."""
    if not case_twins(names):
        return list(names)
    lists = []
    for member in site.members:
        people = count_people(member.rows, column_of(member.rows).positions_in(names), len(names))
        lists.append([name for name, count in zip(names, people, strict=True) if count >= floor])
    return merge_names([*lists, *([name] for name in names)])
