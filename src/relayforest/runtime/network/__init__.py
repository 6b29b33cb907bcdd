"""Runs across real machines. NVFlare does the transport, mutual TLS and job control, in processes of its own."""

import sys
from importlib import metadata

from relayforest.errors import MissingExtraError
from relayforest.runtime.parties import PartyError

# The site's lock-down reaches into NVFlare's private parts, so it is known to hold for this release only.
NVFLARE_VERSION = "2.9.0"


class NetworkError(PartyError):
    """NVFlare or a connection is not as a run needs it."""


def require_engine() -> None:
    if sys.platform != "linux":
        raise NetworkError("A job over the network needs Linux. Use --folder, or else WSL 2 or a virtual machine.")
    try:
        found = metadata.version("nvflare")
    except metadata.PackageNotFoundError:
        raise MissingExtraError("network") from None
    if found != NVFLARE_VERSION:
        raise NetworkError(f"NVFlare {found} is installed. Run: pip install nvflare=={NVFLARE_VERSION}")
