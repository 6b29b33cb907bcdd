"""Files that people really have: each is read as its owner means it, or says why not."""

import datetime as dt
import io
import sys
import warnings
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from table_cells import cells, contents
from table_files import parquet, workbook

from relayforest.errors import DataError, MissingExtraError, Notice
from relayforest.tables.files import SiteFiles
from relayforest.tables.training_files import read_sites

HOUR, DAY = 3600, 86400


def csv(**columns):
    return pl.DataFrame({name: list(map(str, values)) for name, values in columns.items()}).write_csv()


def seconds(*day):
    return (dt.date(*day) - dt.date(1970, 1, 1)).days * DAY


@pytest.fixture
def sites(write):
    """Each file's rows, and the notices."""

    def sites(*contents):
        paths = [write(content, f"{at}.csv") for at, content in enumerate(contents)]
        with warnings.catch_warnings(record=True, action="always") as notices:
            parts = read_sites(SiteFiles(paths, "y")).parts
        return *parts.values(), "\n".join(str(notice.message) for notice in notices)

    return sites


@pytest.mark.parametrize("n_slips", [1, 4])
@pytest.mark.parametrize(("usual", "slip"), [("1,234", "2,5"), ("1.234", "2,5"), ("03.04.2020", "04.13.2020")])
def test_a_few_cells_never_overturn_a_column(read, usual, slip, n_slips):
    with pytest.raises(DataError, match=r"line 42, column 'v'.*would decide how 80 other") as caught:
        read(csv(v=[usual] * 40 + [slip] * n_slips + [usual] * 40))
    assert slip not in str(caught.value)


def test_nor_does_a_cell_of_another_column(read):
    with pytest.raises(DataError, match=r"line 31, column 'w'.*of column 'v'"):
        read(csv(v=["1,234"] * 30, w=[7] * 29 + ["2,5"]))


@pytest.mark.filterwarnings("error")
def test_other_columns_can_bear_a_few_cells_out(read):
    assert cells(read("v;w\n1.5;0.5\n" + "1.234;0.5\n" * 60)["v"])[-1] == 1.234
    with pytest.raises(DataError, match="line 2, column 'v'"):
        read("v;w;z\n1.5;0.5;0,5\n" + "1.234;0.5;0,5\n" * 60)


def test_numbers_under_one_show_a_decimal_comma(read):
    with pytest.warns(Notice, match="line 2, column 'v'"):
        assert cells(read(csv(v=["0,512"] * 3 + ["1,234"] * 87))["v"])[-1] == 1.234


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("ticks", [["1", "2", "1,2", "2,3", "3"], ["1", "1,2,3", "2, 3", "10,12", "12"]])
def test_lists_of_ticked_boxes_are_categories(read, ticks, delimiter):
    with pytest.warns(Notice, match=r"line \d, column 'v'.*ticked"):
        assert cells(read(pl.DataFrame({"v": ticks, "w": "x"}).write_csv(separator=delimiter))["v"]) == ticks


def test_one_list_does_not_turn_numbers_into_categories(read):
    with pytest.raises(DataError, match=r"line 62, column 'v'.*ticked"):
        read(csv(v=[1, 2, 3] * 20 + ["1,2"], w=[0] * 61))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("numbers", [["0,5", "1", "2,5", "5"], ["1,7", "1,8", "2"], ["1,2", "2,1", "1", "2"]])
def test_decimals_are_no_ticks(read, numbers):
    assert read(csv(v=numbers))["v"].kind == "number"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("43:46:00", 43 * HOUR + 46 * 60),
        ("120:30", 120.5 * HOUR),
        ("-0:30", -1800),
        ("1 day, 19:00:00", 43 * HOUR),
        ("-1 days +23:00:00", -HOUR),
        ("2 days 01:00:00.5", 49 * HOUR + 0.5),
        ("2h 30m", 2.5 * HOUR),
        ("1.5 hours", 1.5 * HOUR),
        ("2 weeks", 14 * DAY),
        ("45 min", 2700),
        ("P1DT2H", 26 * HOUR),
        ("PT90S", 90),
    ],
)
def test_durations_are_seconds(read, text, value):
    assert contents(read(csv(v=[text]))) == {"v": ("number", [value])}


@pytest.mark.parametrize(
    "texts", [["2D", "3D"], ["1.8 m", "1.7 m"], ["1st", "2nd"], ["3 months", "1 year"], ["Q1", "Q2"]]
)
def test_codes_are_no_durations_or_dates(read, texts):
    assert cells(read(csv(v=texts))["v"]) == texts


def test_a_workbooks_durations_and_times_are_seconds(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["stay", "at"])
        sheet.write_column(1, 0, [1.5, 0.25], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column(1, 1, [0.5, 0.75], book.add_format({"num_format": "hh:mm"}))
    assert contents(read(file.getvalue())) == {
        "stay": ("number", [36 * HOUR, 6 * HOUR]),
        "at": ("number", [12 * HOUR, 18 * HOUR]),
    }


@pytest.mark.filterwarnings("ignore:.*two digits")
@pytest.mark.parametrize(
    ("texts", "day"),
    [
        (["2020-04", "2020/4", "04/2020", "Apr 2020", "April, 2020", "2020-Apr", "Apr-20", "2020m4"], (2020, 4, 1)),
        (["2020Q2", "2020-Q2", "Q2 2020", "01APR2020:00:00:00"], (2020, 4, 1)),
        (["2020-W01", "2019-12-30"], (2019, 12, 30)),
        (["0001-01-01", "01/01/0001", "0001-01-01T00:00:00Z"], (1, 1, 1)),
        (["9999-12-31"], (9999, 12, 31)),
    ],
)
def test_months_quarters_weeks_and_far_years_are_dates(read, texts, day):
    for text in texts:
        assert contents(read(csv(v=[text]))) == {"v": ("date", [seconds(*day)])}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"{100 + at}/{60 + at % 7}" for at in range(60)], "several numbers"),
        ([f"{100 + at // 2}/70" for at in range(60)], "several numbers"),
        ([f"{at}.5 kg" for at in range(60)], "a unit"),
        ([f"{at % 20}mg/dl" for at in range(60)], "a unit"),
        ([f"note {at // 2}" for at in range(60)], "hardly any of its texts"),
        (["same"] * 60, "same value"),
        ([7] * 60, "same value"),
        (["NA"] * 60, "empty"),
    ],
)
def test_a_column_of_no_use_is_named_with_its_cause(sites, values, cause):
    _, notices = sites(csv(v=values, w=[at % 9 for at in range(60)], y=[0, 1] * 30))
    assert "Column 'v'" in notices
    assert cause in notices
    assert "'w'" not in notices


def test_a_column_that_differs_only_between_sites_is_of_use(sites):
    assert sites(*(csv(v=[at] * 6, w=[1, "", ""] * 2, y=[0, 1] * 3) for at in (1, 2)))[-1] == ""


@pytest.mark.parametrize("codes", [["250", "250.00", "401.9"], ["1.1", "1.10", "2"], ["007", "7", "8"]])
def test_codes_that_become_one_number_are_pointed_out(read, codes):
    with pytest.warns(Notice, match="become one number.*--categorical 'v'"):
        read(csv(v=codes))
    with warnings.catch_warnings(action="ignore"):
        assert cells(read(csv(v=codes * 3), categorical=("v",))["v"]) == codes * 3


def test_a_stray_spelling_joins_its_level(read):
    with pytest.warns(Notice, match="taken to be one"):
        assert read(csv(v=["1.0", "2.5"] * 5 + ["1"]), text=["v"])["v"].names == ("1", "2.5")


AGES, LABELS = [30, 41, 52, 63, 74, 25, 36, 47], [0, 1] * 4


@pytest.mark.parametrize("last", ["Total,368,4", "Grand total:,,", ",368,4", "Mean,46,0.5"])
def test_a_row_of_totals_is_left_out(sites, last):
    rows, notices = sites(csv(ward=list("aabbccdd"), age=AGES, y=LABELS) + last + "\n")
    assert (cells(rows.features["age"]), rows.labels.names) == (AGES, ("0", "1"))
    assert "line 10: this row holds totals" in notices


def test_total_may_be_a_level(sites):
    rows, notices = sites(csv(hip=["partial", "total"] * 4, age=AGES, y=LABELS))
    assert (rows.features.n_rows, notices) == (8, "")


def test_a_class_of_one_or_two_rows_is_placed(sites):
    content = csv(age=AGES, y=["yes", "no", "yse", "no", "yes", "no", "yes", "yse"])
    assert "line 4, column 'y': this row's class has only one or two rows" in (notices := sites(content)[-1])
    assert "line(s) 9" in notices
    assert "class" not in sites(content, content)[-1]


@pytest.mark.parametrize("name", ["record_id", "Study ID", "USUBJID", "SUBJID", "Record ID", "patid", "pid", "MRN"])
def test_a_persons_id_is_no_feature_and_keeps_the_rows_together(sites, name):
    people = [at // 3 for at in range(75)]
    rows, _ = sites(
        csv(STUDYID=["a", "b", "c"] * 25, **{name: people}, age=[at % 7 for at in range(75)], y=[0, 1, 1] * 25)
    )
    assert rows.features.names == ["age"]
    assert cells(rows.ids) == list(map(str, people))


@pytest.mark.parametrize("mark", [".", ".a", ".Z", "._", "#NULL!"])
def test_other_packages_marks_are_missing_among_numbers_and_texts(read, mark):
    assert contents(read(csv(a=[1, mark], b=["m", mark]))) == {"a": ("number", [1, None]), "b": ("text", ["m", None])}


@pytest.mark.filterwarnings("ignore:.*skipped a title")
def test_merged_cells_are_filled(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B2:D2", "Title")
        sheet.write_row("B3", ["ward", "beds", "age"])
        sheet.merge_range("B4:B5", "A")
        sheet.merge_range("C5:C6", 12)
        sheet.write_row("C4", [7, 30])
        sheet.write_column("D5", [41, 52])
    assert contents(read(file.getvalue())) == {
        "ward": ("text", ["A", "A", None]),
        "beds": ("number", [7, 12, 12]),
        "age": ("number", [30, 41, 52]),
    }


@pytest.mark.filterwarnings("ignore:.*like an ID")
@pytest.mark.parametrize("delimiter", " \t,")
@pytest.mark.parametrize("quote", ['"', ""])
def test_rs_tables_have_row_names(read, delimiter, quote):
    rows = [['"dose"', '"ill"'], *([f'"{at + 1}"', f"{at % 4}.5", '"no"'] for at in range(20))]
    with pytest.warns(Notice, match="row names"):
        table = read("".join(delimiter.join(row).replace('"', quote) + "\n" for row in rows))
    assert contents(table) == {"dose": ("number", [0.5, 1.5, 2.5, 3.5] * 5), "ill": ("text", ["no"] * 20)}


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        (r'"a \"b\" c"', 'a "b" c'),
        ('5" nail', '5" nail'),
        (' "a" ', "a"),
        ('"a"" , b"', 'a" , b'),
        ("x" * 200_000,) * 2,
    ],
    ids=range(5),
)
@pytest.mark.parametrize("rows_above", [0, 300])
def test_a_cell_is_read_alike_wherever_it_stands(read, written, cell, rows_above):
    assert cells(read("v,n\n" + "a,1\n" * rows_above + f"{written},2\nb,3\nb,4\n")["v"])[-3] == cell


def test_columns_of_one_name_are_numbered(read):
    with pytest.warns(Notice, match="several columns named 'a'"):
        assert read("a,a.1,a,a\n1,2,3,4\n").names == ["a", "a.1", "a.2", "a.3"]
    with pytest.warns(Notice), pytest.raises(DataError, match="Give its position"):
        read("a,a\n1,2\n", text=["a"])


def test_parquet_of_rare_types(read):
    moment = dt.datetime(1970, 1, 2, 5, 30, tzinfo=dt.timezone(dt.timedelta(hours=5.5)))
    columns = {"at": pa.array([moment], pa.timestamp("us", "+05:30")), "raw": [b"a\xff"], "cost": [Decimal("1.5")]}
    pq.write_table(pa.table(columns), file := io.BytesIO())
    assert contents(read(file.getvalue())) == {
        "at": ("date", [DAY]),
        "raw": ("text", ["a\\xff"]),
        "cost": ("number", [1.5]),
    }
    assert cells(read(file.getvalue(), text=["raw", "at"])["raw"]) == ["a\\xff"]
    for dtype in pl.Int128, pl.UInt128:
        assert cells(read(parquet(pl.DataFrame({"v": pl.Series([2**100], dtype=dtype)})))["v"]) == [2.0**100]
    for text in (), ["v"]:
        with pytest.raises(DataError, match="'v' holds lists"):
            read(parquet(pl.DataFrame({"v": [[1], [2]]})), text=text)


PACKAGE_FRAME = {
    "sex": [1, 2, 1],
    "crp": [1.234, None, 7],
    "seen": [None, *[dt.date(1970, 1, 2)] * 2],
    "town": ["Bonn", "", "Ulm"],
}


@pytest.mark.parametrize("form", ["sav", "dta", "xport", "por"])
def test_files_of_statistics_packages(read, tmp_path, form):
    labels = {"variable_value_labels": {"sex": {1: "male", 2: "female"}}} if form in ("sav", "dta") else {}
    getattr(pyreadstat, f"write_{form}")(pd.DataFrame(PACKAGE_FRAME), tmp_path / "t", **labels)
    assert list(contents(read((tmp_path / "t").read_bytes(), decimal="comma")).values()) == [
        ("text", ["male", "female", "male"]) if labels else ("number", [1, 2, 1]),
        ("number", [1.234, None, 7]),
        ("date", [None, DAY, DAY]),
        ("text", ["Bonn", None, "Ulm"]),
    ]
    with pytest.raises(DataError, match="damaged"):
        read((tmp_path / "t").read_bytes()[:300])


def test_a_packages_codes_for_missing_values(read, tmp_path, monkeypatch):
    frame, path = pd.DataFrame({"age": [40, 998, 999], "pain": [1, 5, 10]}), tmp_path / "t"
    labels = {"age": {999: "unknown"}, "pain": {1: "none", 10: "worst"}}
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"age": [{"lo": 998, "hi": 999}]})
    with pytest.warns(Notice, match="'pain': only some of its values have labels"):
        assert contents(read(path.read_bytes())) == {
            "age": ("number", [40, None, None]),
            "pain": ("number", [1, 5, 10]),
        }
    pyreadstat.write_dta(pd.DataFrame({"age": [40.0, "a"]}), path, missing_user_values={"age": ["a"]})
    assert cells(read(path.read_bytes())["age"]) == [40, None]
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(MissingExtraError, match="stats"):
        read(path.read_bytes())


def test_serial_dates_beside_real_ones_are_dates(sites, read):
    real = workbook(
        one={f"A{at + 1}": row for at, row in enumerate([["seen", "y"], *[[dt.date(2020, 1, 1), "a"]] * 3])}
    )
    first, second, notices = sites(real, csv(seen=[43831] * 3, y=["b"] * 3))
    assert contents(first.features) == contents(second.features) == {"seen": ("date", [seconds(2020, 1, 1)] * 3)}
    assert "spreadsheet's dates" in notices
    with pytest.raises(DataError, match="not a date"):
        read("seen\n2020\n", dates=("seen",))
