import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import sys

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from table_cells import cells, contents, read_table
from table_files import parquet, workbook, zipped

from relayforest import limits
from relayforest.data.options import ReadOptions
from relayforest.errors import DataError, MissingExtraError, Notice, SettingsError
from relayforest.io import delimited
from relayforest.io.file import open_table
from relayforest.tables.reader import read_labelled, read_tables

CLEAN = "age,dose,town,seen,ill\n30,1234.5,Köln,1970-01-02,yes\n41,,Bonn,1970-01-31,no\n52,0.25,,,no\n"
EXPECTED = {
    "age": ("number", [30, 41, 52]),
    "dose": ("number", [1234.5, None, 0.25]),
    "town": ("text", ["Köln", "Bonn", None]),
    "seen": ("date", [86400, 30 * 86400, None]),
    "ill": ("text", ["yes", "no", "no"]),
}
TYPED = pl.read_csv(CLEAN.encode(), try_parse_dates=True)


SHEET = {f"B{line}": row for line, row in enumerate([TYPED.columns, *TYPED.rows()], 3)}
SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Ward 3, January\n\n" + CLEAN,
    "padded title": "Ward 3,,,,\nExported,today,,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "padding": CLEAN.replace(",", " , ").replace("Bonn", '"Bonn"'),
    "delimiter after every row": CLEAN.replace("\n", ",\n"),
    "delimiter after data rows": CLEAN.replace("yes", "yes,").replace("no", "no,"),
    "delimiter after the header": CLEAN.replace("ill", "ill,"),
    "missing spelled": CLEAN.replace(",,,", ",NA,?,").replace(",,", ",n/a,"),
    "1.0": CLEAN.replace("30,", "30.0,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "day first": CLEAN.replace("1970-01-02", "02/01/1970").replace("1970-01-31", "31/01/1970"),
    "month first": CLEAN.replace("1970-01-02", "1/2/1970").replace("1970-01-31", "1/31/1970"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",,", ",NA,").replace(",", "  "),
    **{f"marked {name}": ("\ufeff" + CLEAN).encode(name) for name in ("utf-16-le", "utf-16-be")},
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "zipped parquet": zipped(parquet(TYPED)),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": parquet(TYPED),
    "parquet of text": parquet(pl.read_csv(CLEAN.encode(), infer_schema=False)),
    "workbook": workbook(data={"B1": ["Ward 3"], **SHEET}),
}


@pytest.mark.filterwarnings("ignore:.*skipped a title")
@pytest.mark.parametrize("variant", SAME_TABLE)
@pytest.mark.parametrize("block_bytes", [3, 1000])
def test_files_as_people_save_them_give_the_clean_table(read, monkeypatch, variant, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    assert contents(read(SAME_TABLE[variant])) == EXPECTED


@pytest.mark.parametrize("variant", ["clean", "gzip", "parquet"])
def test_standard_input(monkeypatch, variant):
    content = SAME_TABLE[variant]
    stdin = io.BytesIO(content.encode() if variant == "clean" else content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stdin))
    assert contents(read_table("-")) == EXPECTED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.text('ab,"\n', max_size=3).map("<{}>".format), min_size=2, max_size=2), max_size=12),
    st.sampled_from([1, 20, 1000]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
@pytest.mark.filterwarnings("ignore:.*a quote joins")
def test_any_block_size_gives_back_the_cells_that_were_written(read, monkeypatch, rows, block, quoting):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    csv.writer(file := io.StringIO(), quoting=quoting).writerows([["p", "q"], *rows])
    table = read(file.getvalue(), text=["p", "q"])
    assert [list(row) for row in zip(cells(table["p"]), cells(table["q"]), strict=True)] == rows


@pytest.mark.parametrize("good_rows", [3, 300])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"secret", "the row has 1 cell"),
        (b"1,secret,", "the row has 3 cell"),
        (b'1,"secret', "quote is not closed"),
        (b"secret,x", "column 'a': this cell is not a number"),
        (b"1,secret\xe9", "not UTF-8.*--encoding"),
    ],
)
def test_a_bad_row_is_placed_but_not_quoted(read, good_rows, row, message):
    with pytest.raises(DataError, match=f"t.csv, line {good_rows + 3}\\b.*{message}") as caught:
        read(b"a,b\n" + b"1,x\n" * good_rows + b"\n" + row + b"\n2,y\n")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,b\n1,7,2\n2,7,4\n", "line 2: the row has 3"),
        ("1,2,x\n3,4,y\n", "--no-header"),
        ("p,x\ne,y\np,y\ne,x\n", "--no-header"),
        ("a,b\nr1,1,2\nr1,3,4\n", "line 2: the row has 3"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (SAME_TABLE["gzip"][:-9], "cut short"),
        (SAME_TABLE["parquet"][:-9], "cut short"),
        (SAME_TABLE["workbook"][:-99], "cannot be opened as a workbook"),
        (workbook(far={"A1": ["a"], "XFD1000000": [1]}), "limit"),
        ("a," * limits.MAX_COLUMNS + "a\n", "limit"),
    ],
    ids=range(11),
)
def test_an_unusable_file_is_refused(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_LEVELS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(DataError, match="limit"):
        read("word\na\nb\nc\nc\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(read, encoding):
    assert contents(read(CLEAN.encode(encoding), encoding=encoding)) == EXPECTED


def test_an_unknown_encoding(read):
    with pytest.raises(SettingsError, match="no encoding"):
        read(CLEAN, encoding="klingon")


def test_a_skipped_title_is_reported(read):
    with pytest.warns(Notice, match="title above line 2"):
        assert read("|1x3 Cross validator\n1, a\n2, b\n", header=False).n_rows == 2


def test_a_header_of_numbers_can_be_insisted_on(read):
    assert read("note,on,top\n2019,2020,y\n1,2,a\n", header=True, skip_rows=1).names == ["2019", "2020", "y"]


def test_sheets(read):
    book = workbook(notes={"A1": ["about"]}, data=SHEET)
    assert contents(read(book, sheet="Data")) == EXPECTED
    with pytest.warns(Notice, match="--sheet"):
        assert read(book).names == ["about"]


def test_a_workbook_without_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(MissingExtraError, match="excel"):
        read(SAME_TABLE["workbook"])


@pytest.mark.parametrize("label", ["last", "3", "x2", "X2"])
def test_a_label_without_a_header(write, label):
    labelled = read_labelled(write("1,?,1.0\n2,?,0\n"), ReadOptions(header=False), label)
    assert cells(labelled.labels) == ["1", "0"]
    assert contents(labelled.features) == {"x0": ("number", [1, 2]), "x1": ("number", [None, None])}


def test_drop_and_categorical(read):
    table = read(CLEAN, drop=("TOWN", "2"), categorical=("age",))
    assert (table.names, cells(table["age"])) == (["age", "seen", "ill"], ["30", "41", "52"])
    with pytest.raises(DataError, match="no column 'twon'"):
        read(CLEAN, drop=("twon",))


def test_a_model_says_which_columns_to_read_and_how(write):
    def read(content, kinds):
        with open_table(write(content)) as file:
            return file.read((), kinds)

    table = read("note,CODE,day\nx,1.0,\n7,007,\n", kinds={"day": "date", "code": "text"})
    assert contents(table) == {"day": ("date", [None, None]), "code": ("text", ["1", "007"])}
    with pytest.raises(DataError, match="line 2, column 'note'"):
        read("note\nx\n", kinds={"note": "number"})


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr("relayforest.io.file._CHUNK_CELLS", 1)


def test_chunks_remember_a_convention_and_carry_ids(write, small_chunks):
    with open_table(write("id,day\n007,13/01/1970\n1.0,02/01/1970\n"), ReadOptions(delimiter=",")) as file:
        chunks = [(cells(c.features["day"]), c.kept["id"].to_list()) for c in file.chunks({"day": "date"}, ["ID"])]
    assert [chunk for chunk in chunks if chunk[0]] == [([12 * 86400], ["007"]), ([86400], ["1.0"])]


@pytest.mark.parametrize(("rows", "kind"), [("13/01/1970\n01/13/1970", "date"), ("1,5\n1.5", "number")])
def test_a_convention_cannot_change_between_chunks(write, small_chunks, rows, kind):
    path = write(f"v\n{rows}\n")
    with open_table(path, ReadOptions(delimiter=";")) as file, pytest.raises(DataError, match="line 3"):
        list(file.chunks({"v": kind}))


def test_ids_are_left_out_but_measurements_stay(write):
    rows = range(40)
    frame = {
        "row": [i + 1 for i in rows],
        "name": [f"p{i}" for i in rows],
        "PatientID": [i * 37 % 101 for i in rows],
        "ward_id": [i % 3 for i in rows],
        "time": [1_700_000_000 + i for i in rows],
        "income": [i * 37 % 101 for i in rows],
        "weight": [i / 7 for i in rows],
        "day": [dt.date(2020, 1, 1) + dt.timedelta(i) for i in rows],
    }
    path = write(pl.DataFrame(frame).write_csv())
    with pytest.warns(Notice, match="like an ID") as notices:
        assert read_table(path).names == list(frame)[3:]
    assert len(notices) == 3
    with pytest.warns(Notice, match="like an ID"):
        assert "row" in read_table(path, ReadOptions(numeric=("row",))).names


@pytest.mark.filterwarnings("ignore:.*like an ID")
def test_files_agree_on_their_ids(write):
    def site(name, n_rows, n_towns):
        return write("id,town,y\n" + "".join(f"{name}{i},t{i % n_towns},{i % 2}\n" for i in range(n_rows)), name)

    sites = read_tables([site("a", 30, 30), site("b", 30, 5), site("c", 4, 4)], ReadOptions(), ["y"])
    assert [table.names for table, _ in sites] == [["town", "y"]] * 3


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_a_workbooks_number_cells_ignore_the_decimal_mark(read, decimal):
    rows = [["dose", "typed", "both"], [1.234, "1,5", 0.125], [-2.5e-7, "2,5", "3,5"], [7, "3", "NA"]]
    table = read(workbook(one={f"A{line}": row for line, row in enumerate(rows, 1)}), decimal=decimal)
    assert contents(table) == {
        "dose": ("number", [1.234, -2.5e-7, 7]),
        "typed": ("number", [1.5, 2.5, 3]),
        "both": ("number", [0.125, 3.5, None]),
    }


def test_a_workbooks_decimals_keep_their_spelling_as_levels_and_when_kept(write, read):
    book = workbook(one={"A1": ["grade", "code"], "A2": [1.5, 0.125], "A3": [9.9, "x"]})
    assert cells(read(book, text=["grade"], missing=("9.9",))["grade"]) == ["1.5", None]
    with open_table(write(book)) as file:
        assert next(file.chunks({"grade": "number"}, ["code"])).kept["code"].to_list() == ["0.125", "x"]


def test_formulas_without_results_are_pointed_out(read):
    with pytest.warns(Notice, match="formulas that no spreadsheet has calculated"):
        read(workbook(one={"A1": ["a", "b"], "A2": [1, "=A2*2"]}))


def test_rows_between_stray_quotes_are_not_lost_silently(read):
    with pytest.raises(DataError, match="line 3: a quote takes all rows up to line 8 into one cell"):
        read('note,n\nfine,1\n"urgent,2\n' + "fine,3\n" * 4 + 'size 2",4\n')
    with pytest.warns(Notice, match="line 3, and perhaps later: a quote joins 2 lines"):
        read('note,n\nfine,1\n",2\n",3\n')


@pytest.mark.filterwarnings("error")
def test_a_cell_may_hold_many_lines_of_text(read):
    assert read('note,n\nfine,1\n"' + "more, and more, and more\n" * 9 + '",2\n').n_rows == 2


@pytest.mark.parametrize("again", ["cap,class\n", "\ufeffCap, CLASS\n"])
def test_a_repeated_header_is_no_row(read, again):
    with pytest.warns(Notice, match="line 4: the header comes again"):
        assert cells(read(f"cap,class\nx,e\nb,p\n{again}x,p\n")["class"]) == ["e", "p", "p"]


@pytest.mark.parametrize("mixed", [("12%", "15"), ("$12", "12 €")])
def test_a_column_in_two_units_is_refused(read, mixed):
    with pytest.raises(DataError, match="line 3, column 'a': the column mixes"):
        read("a,b\n{},x\n{},y\n".format(*mixed))


def test_shares_and_bare_amounts_may_stand_beside_their_signs(read):
    assert contents(read("a,b\n12%,$3\n0.5,4\n0,5\n")) == {"a": ("number", [0.12, 0.5, 0]), "b": ("number", [3, 4, 5])}


def test_a_persons_id_is_left_out_though_it_repeats(write):
    visits = range(75)
    frame = {
        "patient_id": [f"P{i % 4}" for i in visits],
        "Customer No": [i // 3 for i in visits],
        "name": [f"person {i // 3}" for i in visits],
        "subject": [f"course {i % 5}" for i in visits],
        "ward_id": [i // 3 for i in visits],
    }
    path = write(pl.DataFrame(frame).write_csv())
    with pytest.warns(Notice, match="named like an ID"):
        assert read_table(path).names == ["subject", "ward_id"]
    with pytest.warns(Notice, match="named like an ID"):
        assert "patient_id" in read_table(path, ReadOptions(categorical=("patient_id",))).names
