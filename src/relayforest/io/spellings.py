"""How people write a number, a missing value or a level. Each parser gives null for what it cannot read."""

import math
import re
import unicodedata
from decimal import Decimal

import polars as pl

from relayforest.tables.names import text_of
from relayforest.tables.options import ReadOptions

_MISSING = {"?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"}
# In any case, and only among numbers or dates: in a column of text, `None` or `-` is usually a finding.
_MISSING_AMONG_NUMBERS = {word.lower() for word in _MISSING} | {
    "none",
    "missing",
    "n.a.",
    ".",
    "-",
    "--",
    "\u2013",
    "\u2014",
}

CURRENCIES = "$€£¥₹"
_WHOLE = re.compile(r"(-?\d+)(?:\.0+|,00?)")
_SCIENTIFIC = re.compile(r"-?\d\.\d+[eE][+-]\d\d")
_POINTLESS = re.compile(r"-?\d+e-0{5}\d{3}")  # zeros that no code or ID has
_COMMA_DECIMAL = re.compile(r"-?\d+,\d+")


def is_missing(texts: pl.Series, options: ReadOptions) -> pl.Series:
    return texts.is_in(["", *(_MISSING - set(options.not_missing)), *options.missing])


def is_missing_among_numbers(texts: pl.Series, options: ReadOptions) -> pl.Series:
    words = _MISSING_AMONG_NUMBERS - {word.lower() for word in options.not_missing}
    return is_missing(texts, options) | texts.str.to_lowercase().is_in(list(words))


def tidy(text: str) -> str:
    """Without padding, and with accents and spaces in one form whichever system typed them."""
    return unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")


def level_text(text: str, decimal_comma: bool) -> str:
    """The text by which a level matches: `1.0` is `1`, but `007` stays as it is."""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _SCIENTIFIC.fullmatch(text) or _POINTLESS.fullmatch(text):
        return text_of(float(text))
    if decimal_comma and _COMMA_DECIMAL.fullmatch(text):
        return text.replace(",", ".")
    return tidy(text)


def without_point(cell: object) -> str:
    """A workbook's cell as text. The number 1.234 becomes `1234e-00000003`, the same under either decimal mark."""
    if not isinstance(cell, float) or cell.is_integer() or not math.isfinite(cell):
        return text_of(cell)
    exact = Decimal(repr(cell))
    places = -int(exact.as_tuple().exponent)
    return f"{int(exact.scaleb(places))}e-{places:08}"


def with_points(cells: pl.Series) -> pl.Series:
    """Undoes `without_point`, for cells that are shown as they are."""
    if cells.dtype != pl.String:
        return cells
    is_number = cells.str.contains(f"^{_POINTLESS.pattern}$").fill_null(False)
    return cells.cast(pl.Float64, strict=False).cast(pl.String).zip_with(is_number, cells)


def parse_numbers(texts: pl.Series, point: str) -> pl.Series:
    """Numbers whose decimal mark is `point`, with any thousands separator, currency sign or per cent sign."""
    separator = "[" + ("," if point == "." else ".") + " '\u2019\u00a0\u202f\u2009]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}})"
    number = rf"(?i)^[+-]?(?:(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[+-]?\d+)?|inf|infinity)$"
    bare = texts.str.replace(rf"\s?[{CURRENCIES}%]\s?", "").str.replace("\u2212", "-", literal=True)
    bare = bare.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")  # as accountants write it
    plain = pl.col("bare").str.replace_all(separator, "").str.replace(point, ".", literal=True)
    # Moving the exponent rounds as the decimal does; dividing by 100 would not.
    scaled = pl.when("percent").then(plain + "e-2").otherwise(plain).cast(pl.Float64, strict=False)
    cells = pl.DataFrame({"bare": bare, "percent": texts.str.ends_with("%")})
    return cells.select(pl.when(pl.col("bare").str.contains(number)).then(scaled)).to_series()


def parse_truths(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().replace_strict({"false": 0.0, "true": 1.0}, default=None, return_dtype=pl.Float64)
