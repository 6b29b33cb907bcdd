"""All that a carrier and the two ends of a job know of each other. Only bytes pass."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol

Heard = Callable[[str, bytes], None]  # is given a site and its reply


def pause_after(waited: float, longest: float) -> float:
    """The seconds until the next look for something. The longer the wait has been, the less a delay adds to it."""
    return min(0.02 + max(waited, 0) / 20, longest)


class Carrier(Protocol):
    """The coordinator's connection to the sites."""

    trouble: str  # why sites may be silent, if the carrier knows

    def gather(self, sites: Collection[str], timeout: float) -> set[str]:
        """Those of the sites that can be asked, once all can or the time is up."""

    def exchange(self, requests: Mapping[str, bytes], timeout: float, heard: Heard | None) -> dict[str, bytes]:
        """The reply of each site that gives one in time. `heard` gets each as it comes."""


class Responder(Protocol):
    """What a carrier serves at a site."""

    refused: bool  # the last reply was a refusal, so the same request may succeed later

    @property
    def finished(self) -> bool: ...

    def respond(self, request: bytes) -> bytes: ...
