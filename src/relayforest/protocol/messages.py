"""What crosses between the coordinator and a site. Each kind of request is one class, which `wire/allowed.py` lists."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec
import numpy as np

from relayforest.errors import Refusal
from relayforest.limits import MAX_ROWS
from relayforest.packing import require
from relayforest.protocol.counts import Counts, StoredCounts
from relayforest.protocol.policy import Basis, JobTerms, Subject
from relayforest.protocol.site import Site
from relayforest.study.folds import HeldOut

Result = TypeVar("Result")


class Request(msgspec.Struct, frozen=True, eq=False, tag=True, kw_only=True):
    """A question, how a site answers it, and what that gives away. Asked again, the site gives the same answer."""

    discloses: ClassVar[str]  # what the answer holds, as a sentence for the site's operator and its board
    basis: ClassVar[Basis] = "exact"  # the grounds on which the answer may leave a site
    option: ClassVar[str | None] = None  # the option of `relayforest site` without which no row goes into the answer
    subjects: ClassVar[tuple[Subject, ...]] = ("model",)  # of the jobs that may ask it
    reply_type: ClassVar[Any] = None  # the type in which the reply travels, for `unpack`
    compress_reply: ClassVar[bool] = True
    may_be_joined: ClassVar[bool] = True  # with other requests in one message

    held_out: HeldOut = None  # in validation: the fold or the sites that this training leaves out

    def answer(self, site: Site) -> Any:
        raise NotImplementedError

    def check(self) -> None:
        """At a real site, on arrival: raise ValueError unless the fields are well formed. It sees no row."""

    def check_common(self) -> None:
        """Checks a base class's fields after `check`. It is separate so that no subclass can forget them."""

    def least_floor(self) -> int:
        """The minimum cell size that the answer meets, which a site compares with its own. By default any is met."""
        return MAX_ROWS

    def store_reply(self, reply: Any) -> Any:
        """The reply as its `reply_type`."""
        return reply

    def read_reply(self, stored: Any) -> Any:
        """At the coordinator: the reply again, or ValueError if it does not fit the request."""
        return stored

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        """False if no job on these terms asks this, even though its basis is allowed. A real site then refuses it."""
        return True

    @classmethod
    def may_be_asked(cls, terms: JobTerms) -> bool:
        return terms.subject in cls.subjects and cls.is_part_of(terms)

    def require_part_of(self, terms: JobTerms) -> None:
        if not self.may_be_asked(terms):
            raise Refusal(f"The request {type(self).__name__} is no part of the job that was announced.")

    def own_basis(self) -> Basis:
        """The `basis`, unless it depends on the fields."""
        return self.basis

    def serve(self, site: Site) -> Any:
        """The answer, if the site's owner and the job's terms allow it."""
        return self.answer(self.admitted(site, self.held_out))

    def admitted(self, site: Site, held_out: HeldOut) -> Site:
        """The site that is to answer, or a Refusal."""
        site.policy.require_basis(type(self).__name__, self.own_basis(), site.terms)
        if not site.terms.simulated:
            self.require_part_of(site.terms)
        site.policy.require_floor(self.least_floor())
        return site.without(held_out)


class Sum(Request, frozen=True, eq=False):
    """A request for a vector of which the coordinator needs only the total over the sites. `answer` gives `Counts`."""

    reply_type: ClassVar[Any] = StoredCounts
    signed: ClassVar[bool] = False  # whether a cell may be negative
    over: ClassVar[str] = "training rows"  # or "test rows", or "out-of-bag rows"
    is_own: ClassVar[bool] = False  # the coordinator is to see each site's vector, and not a total

    def size(self) -> int:
        """The number of cells in the vector."""
        raise NotImplementedError

    def quantities(self) -> set[str]:
        """Names for what is counted. Two requests share a name if one's counts follow from the other's."""
        return {"training rows"}

    def contributors(self, sites: Iterable[str]) -> set[str]:
        """Those of the sites in a total whose rows are in it. The others answer with zeros."""
        return set(sites)

    def part(self, site: Site, sites: Sequence[str], cells: range) -> np.ndarray:
        """These cells of the site's vector, as int64, to be masked for a total over these sites."""
        counts = self.answer(site)
        inside = (counts.cells >= cells.start) & (counts.cells < cells.stop)
        return Counts(counts.cells[inside] - cells.start, counts.values[inside]).dense(len(cells))

    def serve(self, site: Site) -> Any:
        site.policy.require_cover(1)
        if site.terms.masked:  # an unmasked part could be subtracted from a masked total, to expose another site
            raise Refusal("The job has masks, and asks for a sum without them.")
        return super().serve(site)

    def store_reply(self, reply: Any) -> Any:
        return StoredCounts.of(reply)

    def read_reply(self, stored: Any) -> Any:
        return stored.checked(self.size(), self.signed)


class Failure(msgspec.Struct, frozen=True):
    """Stands in for the reply of a site that gave none."""

    reason: str


# Yields each round's requests by site, is sent the replies, and returns a result.
Steps = Generator[dict[str, Request], dict[str, Any], Result]


def check_names(names: Sequence[str], what: str, most: int, least: int = 1) -> None:
    require(least <= len(names) <= most and len(set(names)) == len(names), f"the {what} are not valid")


def check_floor(floor: int) -> None:
    require(0 < floor <= MAX_ROWS, "the floor is out of range")
