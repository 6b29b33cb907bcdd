"""A job between real parties, whatever carries its messages: kits, consents, logs and checkpoints."""

from relayforest.errors import RelayForestError


class PartyError(RelayForestError):
    """A kit, a carrier or another party is not as a run needs it."""
