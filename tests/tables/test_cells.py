import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_cells import cells

from relayforest.data import frames
from relayforest.data.options import ReadOptions
from relayforest.errors import DataError, Notice
from relayforest.io import packs


@pytest.fixture
def column(read):
    def column(*texts, delimiter="\t", **options):
        rows = "".join(f'x{delimiter}"{text}"\n' for text in texts)
        return read(f"other{delimiter}v\n{rows}", **options)["v"]

    return column


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (".7", 0.7),
        ("1e-3", 0.001),
        ("1,5E+3", 1500),
        ("007", 7),
        ("1.234", 1.234),
        ("0,123", 0.123),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("12,34,567.5", 1234567.5),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("\u22122", -2),
        ("($1,200.50)", -1200.5),
        ("2.5-", -2.5),
        ("12,5 €", 12.5),
        ("1.1%", 0.011),
        (" -inf", float("-inf")),
        ("TRUE", 1),
        ("1:30 pm", 13.5 * 3600),
        ("1700000001", 1.7e9 + 1),
    ],
)
def test_numbers(column, text, value):
    for read in (column(text), column(text, "?", "None", "-")):
        assert (read.kind, cells(read)[0]) == ("number", value)
        assert read.missing()[1:].all()


@pytest.mark.parametrize(
    "text",
    [
        "2020-04-03",
        "2020/4/3",
        "03.04.2020",
        "3 Apr 2020",
        "03APR2020",
        "Friday, April 3rd, 2020",
        "2020-04-03 00:00:00.000",
        "2020-04-03T00:00Z",
        "2020-04-03T05:30:00+05:30",
        "2020-04-02 7:00 PM -0500",
        "2020-04-03 12:00 AM",
    ],
)
def test_dates(column, text):
    read = column(text)
    assert (read.kind, cells(read)) == ("date", [dt.datetime(2020, 4, 3, tzinfo=dt.UTC).timestamp()])


def test_short_years_are_reported(column):
    with pytest.warns(Notice, match="1969 to 2068"):
        assert cells(column("02-Jan-70")) == [86400]


def test_doubt_is_an_error_that_an_option_settles(column):
    with pytest.raises(DataError, match=r"line 3, column 'v'.*--date-order"):
        column("01/01/1970", "02/01/1970")
    assert cells(column("02/01/1970", date_order="mdy")) == [31 * 86400]
    for text in ("1.234", "1,234"):
        with pytest.raises(DataError, match=r"line 3, column 'v'.*--decimal"):
            column("7", text, delimiter=";")
    assert cells(column("1.234", delimiter=";", decimal="comma")) == [1234]
    assert cells(column("1,234", delimiter=",")) == [1234]


def test_another_column_settles_a_doubt(read):
    assert cells(read("a;b\n1.234;0,5\n")["a"]) == [1234]
    assert cells(read("a;b\n1.234;0.5\n")["a"]) == [1.234]
    assert cells(read("a,b\n02/01/1970,13/01/1970\n")["a"]) == [86400]


@pytest.mark.parametrize(
    "texts",
    [
        ["1.5", "2.5", "<0.1"],
        ["1.5", "2.5", "3,5"],
        ["0", "1", "0", "1", "maybe"],
        ["2020-01-01", "2020-01-02", "2020-02-30"],
        [*map(str, range(20)), *["not done"] * 50],
    ],
)
def test_a_stray_word_never_turns_measurements_into_text(column, texts):
    with pytest.raises(DataError, match="--categorical 'v'"):
        column(*texts)
    assert cells(column(*texts, categorical=("v",))) == texts


@pytest.mark.parametrize("texts", [["1", "2", "more"] * 3, [*map(str, range(50)), *(f"V{i}" for i in range(13))] * 2])
def test_codes_among_numbers_are_categories_with_a_notice(column, texts):
    with pytest.warns(Notice, match="read as categories"):
        assert cells(column(*texts)) == texts


@pytest.mark.parametrize(
    "texts", [["yes", "no"], ["None", ">7", "Norm"], ["None"], ["+", "-"], ["Na", "K"], ["may", "jun"], ["hid", "hId"]]
)
def test_words_stay_as_they_are(column, texts):
    assert cells(column(*texts)) == texts


def test_namibia(column):
    with pytest.warns(Notice, match="--not-missing NA"):
        assert cells(column("NA", "ZA")) == [None, "ZA"]
    assert cells(column("NA", "ZA", not_missing=("NA",))) == ["NA", "ZA"]


def test_more_spellings_of_missing(column):
    assert cells(column("1", "-999.0", missing=("-999",))) == [1, None]
    assert cells(column("1", "lost", missing=("lost",))) == [1, None]


def test_labels_keep_their_text(column):
    labels = column("1", "1.0", "1,0", "1.00e+00", "01", "True", "?", text=["v"])
    assert cells(labels) == ["1", "1", "1", "1", "01", "True", None]


@pytest.mark.parametrize("pack_texts", [1, 7, 1000])
@pytest.mark.parametrize("few_rows", [0, 1000])
def test_columns_that_are_parsed_together_do_not_affect_each_other(read, monkeypatch, pack_texts, few_rows):
    monkeypatch.setattr(packs, "_PACK_CELLS", pack_texts)
    monkeypatch.setattr(frames, "_FEW_ROWS", few_rows)
    table = read("a;b;c;d;e\n1,5; x ;02.01.1970;;true\nNA;1,5;?;;False\n1,5;y;03.01.1970;;-\n")
    assert [table[name].kind for name in "abcde"] == ["number", "text", "date", "number", "number"]
    assert [table["b"].names[code] for code in table["b"].codes] == ["x", "1.5", "y"]
    expected = [[1.5, np.nan, 1.5], [86400, np.nan, 172800], [np.nan] * 3, [1, 0, np.nan]]
    np.testing.assert_array_equal([table[name].values for name in "acde"], expected)


@given(st.lists(st.from_regex(r"[+-]?[0-9]{0,4}([.,][0-9]{0,4})?", fullmatch=True), min_size=1, max_size=30))
@pytest.mark.parametrize("way", ["point", "comma"])
def test_plain_numbers_are_read_as_any_others_are(way, texts):
    quick, slow = (packs.Pack([pl.Series([*texts, "1"])], ReadOptions(), one) for one in (way, None))
    np.testing.assert_array_equal(*(pack.parsed(packs.NUMBERS, ["point", "comma"]).values for pack in (quick, slow)))
