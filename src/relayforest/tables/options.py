"""The options of `read_labelled`, under the name that the manual gives them."""

from relayforest.data.options import ReadOptions

__all__ = ["ReadOptions"]
