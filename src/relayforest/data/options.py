"""What a user can say about how a file is to be read. Left alone, each is worked out from the file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from relayforest.data.conventions import NO_CONVENTIONS, Conventions, Trained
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


@dataclass(frozen=True)
class ReadOptions:
    header: bool | None = None  # None: there is one, and a first row that looks like data is an error
    skip_rows: int | None = None  # lines above the header
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # more spellings of a missing cell
    not_missing: tuple[str, ...] = ()  # usual spellings of one that are real values here
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()  # measurements, even if they look like IDs
    dates: tuple[str, ...] = ()  # dates, even if they are a spreadsheet's serial numbers
    drop: tuple[str, ...] = ()
    declared: bool = False  # with `epsilon`: no cell may decide how another is read
    trained: Trained | None = None  # from the model that the rows are for
    header_rule: HeaderRule | None = None  # from a study file

    @property
    def conventions(self) -> Conventions:
        return self.trained.conventions if self.trained else NO_CONVENTIONS
