"""TOML, read within limits, and its tables with the keys and values that each may have."""

import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from relayforest.errors import SettingsError
from relayforest.io.spellings import tidy

_TEXTS_AND_COMMENTS = re.compile(
    r'"""(?:\\.|[^"\\]|"(?!""))*+"{0,5}|\'\'\'(?:[^\']|\'(?!\'\'))*+\'{0,5}|"(?:\\.|[^"\\\n])*+"?|\'[^\'\n]*+\'?|#[^\n]*+',
    re.DOTALL,
)
_DEEP_KEY = re.compile(r"(?:\.[\w \t-]*+){10}")  # tomllib's time and memory grow with the square of a key's parts
_LONG_NUMBER = re.compile(r"(?<![\w.])[0-9][\w.]{400}")


def parse_toml(text: str) -> dict[str, Any]:
    bare = _TEXTS_AND_COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), text)
    for pattern, fault in (_DEEP_KEY, "a key with over ten dots"), (_LONG_NUMBER, "a number of over 400 digits"):
        if found := pattern.search(bare):
            line = bare.count("\n", 0, found.start()) + 1
            raise SettingsError(f"line {line:,} has {fault}, which no study needs. Is it the right file?")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "Texts go in straight double quotes, and so does a name with a space, a dot or an accent."
        raise SettingsError(f"it is not valid TOML: {error}. {hint}") from None


class Section:
    """A TOML table that may have these keys only. `top_keys` are those of the file itself."""

    def __init__(
        self, values: Mapping[str, Any], keys: Sequence[str], path: str = "", top_keys: Sequence[str] = ()
    ) -> None:
        self.values, self._path, self._top_keys = values, path, top_keys or keys
        for key in values:
            if key not in keys:
                above = " The study's own keys go above the first [table]." * (key in self._top_keys)
                if not above and (close := difflib.get_close_matches(key.lower(), keys, 1)):
                    self.fail(key, f"is not a known key. Did you mean {close[0]!r}?")
                self.fail(key, f"is not a known key. Choose from {', '.join(keys)}.{above}")

    def fail(self, key: str, fault: str) -> NoReturn:
        raise SettingsError(f"{(self._path + key)[:200]} {fault}")

    def get(self, key: str, allowed: Callable[[Any], object], wording: str, default: Any = None) -> Any:
        if key in self.values and not allowed(self.values[key]):
            self.fail(key, f"must be {wording}.")
        return self.values.get(key, default)

    def text(self, key: str) -> str | None:
        return (text := self.get(key, is_name, "a text in quotes")) and tidy(text)

    def names(self, key: str) -> tuple[str, ...]:
        wording = 'a list of names, such as ["age", "sex"]'
        return self.distinct(key, map(tidy, self.get(key, lambda one: one and list_of(is_name)(one), wording, ())))

    def distinct(self, key: str, names: Iterable[str]) -> tuple[str, ...]:
        counts = Counter(names)
        if repeated := [name for name, count in counts.items() if count > 1]:
            self.fail(key, f"has {repeated[0]!r} twice.")
        return tuple(counts)

    def sections(self, key: str, keys: Sequence[str]) -> dict[str, "Section"]:
        path = self._path + key
        tables = self.get(key, table_of(lambda value: isinstance(value, dict)), f"made of [{path}.NAME] tables", {})
        return {tidy(name): Section(own, keys, f"{path}.{name}.", self._top_keys) for name, own in tables.items()}


def is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def list_of(allowed: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(allowed, value))


def table_of(allowed: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(allowed, value.values()))
