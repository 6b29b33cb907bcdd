"""Errors that a user can act on. Each says what is wrong, where, and how to fix it."""

import re
import warnings
from collections.abc import Iterable

# Control characters and direction overrides. Tabs and the ends of lines are harmless.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069](?<!\r(?=\n))")


class RelayForestError(Exception):
    """Base of every error that the command line shows without a traceback."""


class DataError(RelayForestError, ValueError):
    """A table cannot be used as it is. The message may leave a site, so it never quotes a cell."""


class SettingsError(RelayForestError, ValueError):
    """A setting is out of range, or does not go with another."""


class ModelFileError(RelayForestError, ValueError):
    """A model file is damaged, or too new."""


class ExportError(RelayForestError, ValueError):
    """A model has no form in another tool."""


class ProtocolError(RelayForestError):
    """The other side sent something that the protocol does not allow."""


class Refusal(RelayForestError):
    """A job asks a site for more than its owner allows."""


class MissingExtraError(RelayForestError, ImportError):
    """An optional part is not installed."""

    def __init__(self, extra: str) -> None:
        super().__init__(f"This needs the extra '{extra}'. In relayforest's folder, run: pip install \".[{extra}]\"")


class Notice(UserWarning):
    """Something was handled for the user, who should know. The command line prints it as one line."""


def notice(text: str) -> None:
    warnings.warn(text, Notice, stacklevel=3)


def listed(items: Iterable[object], most: int | None = 12, separator: str = ", ", unit: str = "") -> str:
    """For a message: the first few, and how many more there are."""
    texts = list(map(str, items))
    n_more = len(texts) - len(texts[:most])
    return (separator.join(texts[:most]) or "none") + (f" and {n_more:,} more{unit}" if n_more else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def printable(text: object) -> str:
    """The text with its control characters spelled out, so that no name can command a terminal or turn a line round.

    It may be a whole page of HTML, or a whole JSON document, which then still decodes to the same values.
    """
    return _CONTROLS.sub(lambda found: _spelled_out(found[0]), str(text))


def _spelled_out(control: str) -> str:
    return ascii(control)[1:-1] if control < " " else f"\\u{ord(control):04x}"
