"""A number's column."""

from relayforest.outcomes.labels import LabelReader


class NumberReader(LabelReader):
    """Any finite number will do."""
