"""What a user can say about how a file is to be read. Left alone, each is worked out from the file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from relayforest.data.conventions import NO_CONVENTIONS, Conventions, Trained

if TYPE_CHECKING:  # with it comes NumPy, which --help must not wait for
    from relayforest.data.header_rule import HeaderRule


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
    header_rule: "HeaderRule | None" = None  # from a study file

    @property
    def conventions(self) -> Conventions:
        return self.trained.conventions if self.trained else NO_CONVENTIONS
