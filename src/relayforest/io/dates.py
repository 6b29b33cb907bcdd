"""Dates as seconds since 1970 in UTC, and times of day as seconds since midnight. Null for what is neither."""

import polars as pl

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: str(month) for month, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)}

_CLOCK = r"(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:[.,]\d+)?))?\s?(?<half>[ap]m)?"
_ZONE = r"\s?(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?"
_MOMENT = rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<date>.{{6,24}}?)(?:(?:t|,? +){_CLOCK}{_ZONE})?$"

_DAY, _MONTH, _NAME, _YEAR = r"(?<d>\d\d?)", r"(?<m>\d\d?)", r"(?<m>[a-z]{3,9})\.?", r"(?<y>\d{4}|\d\d)"
_PLAIN_FORMS = (
    rf"(?<y>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
    rf"(?<y>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
    rf"{_DAY}(?:st|nd|rd|th|\.)?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[- ]{_DAY}(?:st|nd|rd|th)?,?[- ]{_YEAR}",
)
_ORDERED_FORMS = {
    "dmy": (
        rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}",
        rf"{_DAY}\. ?{_MONTH}\. ?(?<y>\d{{4}})",
        r"(?<d>\d\d)\.(?<m>\d\d)\.(?<y>\d\d)",
    ),
    "mdy": (rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}", rf"{_MONTH}\.{_DAY}\.(?<y>\d{{4}})"),
    "ymd": (rf"(?<y>\d\d)[-/.]{_MONTH}[-/.]{_DAY}",),
}


def parse_dates(texts: pl.Series, order: str) -> pl.Series:
    """`order` settles only the forms that need it, such as 03/04/2020."""
    parts = texts.str.to_lowercase().str.extract_groups(_MOMENT).struct.unnest()
    dates = parts["date"].drop_nulls().unique()
    days = pl.repeat(None, len(dates), dtype=pl.Float64, eager=True)
    for form in (*_PLAIN_FORMS, *_ORDERED_FORMS[order]):
        if days.has_nulls() and dates.str.contains(f"^{form}$").any():
            days = days.fill_null(_days(dates, form))
    day = pl.col("date").replace_strict(dates, days, default=None, return_dtype=pl.Float64)
    east = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = east * (_number("zone_hour") * 3600 + _number("zone_minute") * 60)
    return parts.select(day * 86400 + _clock_seconds() - offset).to_series()


def parse_times(texts: pl.Series) -> pl.Series:
    parts = texts.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    return parts.select(pl.when(pl.col("hour").is_not_null()).then(_clock_seconds())).to_series()


def has_short_years(dates: pl.Series) -> bool:
    return not dates.str.contains(r"\d{4}").all()


def _days(dates: pl.Series, form: str) -> pl.Series:
    year = pl.col("y").cast(pl.Int32, strict=False)
    century = pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)
    spelled = pl.concat_str(year + century, pl.col("m").replace(_MONTH_NUMBERS), "d", separator="-")
    parts = dates.str.extract_groups(f"^{form}$").struct.unnest()
    return parts.select(spelled.str.to_date("%Y-%m-%d", strict=False).to_physical().cast(pl.Float64)).to_series()


def _clock_seconds() -> pl.Expr:
    hour, half = _number("hour"), pl.col("half")
    hour = pl.when(half == "am").then(hour % 12).when(half == "pm").then(hour % 12 + 12).otherwise(hour)
    return hour * 3600 + _number("minute") * 60 + _number("second")


def _number(part: str) -> pl.Expr:
    return pl.col(part).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0)
