"""Excel workbooks: one sheet, as rows of text."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import IO, Any

from relayforest import limits
from relayforest.errors import DataError, MissingExtraError, Notice
from relayforest.io.layout import BATCH_CELLS, HEAD_ROWS, Batch, Contents, Row, find_layout
from relayforest.io.spellings import without_point
from relayforest.tables.names import match_names, text_of
from relayforest.tables.options import ReadOptions


def open_workbook(stream: IO[bytes], options: ReadOptions, source: str) -> Contents:
    try:
        import python_calamine
    except ImportError:
        raise MissingExtraError("excel") from None
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            _check_workbook_size(archive, source)
            _notice_uncalculated(archive, source)
    stream.seek(0)
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(stream)
        visible = python_calamine.SheetVisibleEnum.Visible
        shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        name = _choose_sheet(book.sheet_names if options.sheet else shown, options.sheet, source)
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    except python_calamine.CalamineError:
        raise DataError(
            f"{source} cannot be opened as a workbook. Unpack it if it is an archive, or remove its password."
        ) from None
    first_line = sheet.start[0] + 1 if sheet.start else 1
    values: Any = sheet.to_python(preserve_errors=True)  # #DIV/0! is a stray word, as it would be in CSV

    def rows(spelt: Callable[[Any], str]) -> Iterator[Row]:
        for line, cells in enumerate(values, first_line):
            yield Row(line, [spelt(getattr(cell, "value", cell)) for cell in cells])

    layout = find_layout(islice(rows(text_of), HEAD_ROWS + (options.skip_rows or 0)), options, source)

    def batches() -> Iterator[Batch]:
        body = rows(without_point)
        while more := list(islice(body, BATCH_CELLS // layout.row_length)):
            yield layout.batch(more)

    return Contents(layout.header, batches(), unit="row")


def _choose_sheet(names: list[str], wanted: str | None, source: str) -> str:
    position = match_names([wanted], names)[0] if wanted else 0
    if position < 0 or not names:
        raise DataError(f"{source} has no such sheet. Give --sheet one of: {', '.join(map(repr, names))}.")
    if not wanted and len(names) > 1:
        message = f"{source} has {len(names)} sheets; reading {names[0]!r}. --sheet chooses another."
        warnings.warn(message, Notice, stacklevel=2)
    return names[position]


def _check_workbook_size(archive: zipfile.ZipFile, source: str) -> None:
    """A sheet is loaded as one rectangle, so a small file with one far cell could take all the memory."""
    for member in archive.infolist():
        cells = member.file_size // 50
        if member.filename.startswith("xl/worksheets/"):
            with archive.open(member) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                cells = max(cells, width * int(corner[2]))
        if cells > limits.MAX_SHEET_CELLS:
            raise DataError(
                f"{source} has a sheet of more than {limits.MAX_SHEET_CELLS:,} cells, the limit. Save it as CSV."
            )


def _notice_uncalculated(archive: zipfile.ZipFile, source: str) -> None:
    """Programs such as openpyxl write formulas without their results, and ask the spreadsheet to work them out."""

    def any_part_has(path: str, text: bytes) -> bool:
        parts = (archive.open(name) for name in archive.namelist() if name.startswith(path))
        return any(text in block for part in parts for block in iter(partial(part.read, 1 << 20), b""))

    if any_part_has("xl/workbook.xml", b'fullCalcOnLoad="1"') and any_part_has("xl/worksheets/", b"</f>"):
        message = (
            f"{source} has formulas that no spreadsheet has calculated, and their cells may be read as empty or 0. "
            "Open the file in one, and save it."
        )
        warnings.warn(message, Notice, stacklevel=2)
