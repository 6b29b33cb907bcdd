"""The names that a study gives to a file's columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from relayforest.data.names import match_names
from relayforest.errors import DataError


@dataclass(frozen=True)
class HeaderRule:
    headers: Sequence[Sequence[str]] = ()  # for a table that has none: the first of the right length
    rename: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # as `rename`, but only for a name that the table lacks
    only: Sequence[str] | None = None  # the features to read, if not all

    def header_for(self, n_columns: int, last_is_empty: bool, source: str) -> list[str]:
        for header in self.headers:
            if len(header) in (n_columns, n_columns - last_is_empty):
                return list(header)
        raise DataError(
            f"{source} has {n_columns:,} column(s) and none of the study's names for them, and the study's `header` "
            f"lists {len(self.headers[0]):,}. Give it a header row, or the columns that `header` lists."
        )

    def is_header(self, cells: Iterable[str]) -> bool:
        """Whether a row names the columns itself. A single cell may equal its column's name by chance."""
        known = {name.casefold() for names in (*self.headers, self.rename, self.aliases) for name in names}
        return len(known & {cell.strip().casefold() for cell in cells}) >= min(2, len(known))

    def renamed(self, names: Sequence[str]) -> list[str]:
        names = list(names)
        for new, position in zip(self.rename.values(), match_names(list(self.rename), names), strict=True):
            if position >= 0:
                names[position] = new
        for old, new in self.aliases.items():
            position, taken = match_names([old, new], names)
            if position >= 0 > taken:
                names[position] = new
        return names
