"""The one description of what leaves a site. `site --check`, the sent log, the annex and the report all print it."""

from collections.abc import Collection
from typing import NamedTuple

from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.messages import Request, Sum
from relayforest.protocol.policy import Basis, JobTerms, Policy
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.wire.allowed import ALLOWED

_PROTECTION: dict[Basis, str] = {
    "free": "",
    "noisy": "It has noise, and the privacy budget covers it.",
    "names": "It holds no number, has no noise, and no privacy budget covers it.",
    "exact": "It has no noise, and single rows may be read from it.",
    "scores": "It has no noise, and no privacy budget covers it.",
}


class Disclosure(NamedTuple):
    request: str  # the name under which the sent log has it
    sentence: str  # what the answer holds
    basis: Basis
    masked: bool  # the coordinator learns only its total over the sites
    option: str | None  # without which a site puts none of its rows into the answer

    @property
    def protection(self) -> str:
        """What guards the answer, in plain sentences. It is empty for one that needs no guard."""
        seen = "sees only the total over the sites" if self.masked else "sees it for each site"
        return _PROTECTION[self.basis] and f"{_PROTECTION[self.basis]} The coordinator {seen}."


def disclosures(terms: JobTerms, options: Collection[str] | None = None) -> list[Disclosure]:
    """All that a job on these terms can ask of a site that gave these `options`, or any if that is None.

    A site refuses each other request by the same rule, or answers it with zeros.
    """
    listed = []
    for kind in ALLOWED:
        basis = "exact" if issubclass(kind, RowSum) and terms.budget is None else kind.basis
        if Policy().objection(basis, terms) or not kind.may_be_asked(terms):
            continue
        if kind.option is None or options is None or kind.option in options:
            listed.append(_disclosure(kind, basis, terms.masked))
    return listed


def disclosure_of(request: Request) -> Disclosure:
    """The disclosure of a request that a site has answered."""
    inner = request.counts if isinstance(request, Masked) else request
    return _disclosure(type(inner), inner.own_basis(), inner is not request)


def _disclosure(kind: type[Request], basis: Basis, masks: bool) -> Disclosure:
    return Disclosure(
        kind.__name__, kind.discloses, basis, masks and issubclass(kind, Sum) and not kind.is_own, kind.option
    )
