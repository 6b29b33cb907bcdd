"""The pages on a desktop, on a phone and on paper."""

import io
import string
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import run
from pages import rows_with, trained
from pypdf import PdfReader
from small_forest import patients

from relayforest.report.charts import Series, chart
from relayforest.report.scales import Axis

AWKWARD = {
    "age": "<script>document.title='ran'</script>",
    "dose": "الجرعة اليومية",
    "sex": "性別" + "_very_long" * 12,
    "yes": "</svg><img src=x onerror=alert(1)>",
    "no": "{{ 7 * 7 }} &amp;",
}
A4_TEXT_WIDTH = 703  # pixels
FAULTS = Path(__file__).with_name("faults.js").read_text("utf-8")
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
LONG_COLUMN = "was_dose_of_acetaminophen_or_paracetamol_over_1300mg_a_day"
LONG_STUDY = f"""
target = "dose"
validate = "kfold:4"
columns.{LONG_COLUMN}.levels = ["Gastroenterology/Otorhinolaryngology", "electroencephalographically confirmed"]
columns.history_of_myocardial_infarct.levels = ["confirmed_by_electrocardiogram", "no"]
columns.history_of_myocardial_infarct.missing = ["not_recorded_by_the_physicians"]
columns.history_of_myocardial_infarct.map = {{ ruled_out_by_electrocardiogram = "no" }}
columns.income = {{ range = [0.0000001, 2500000000], missing = [-999999] }}
columns.admitted = {{ type = "date", range = [2019-01-01, 2024-12-31] }}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


def reported(path, rows, *options, training=(), outcome=("--label", "ill")):
    data, model = path.with_suffix(".csv"), path.with_suffix(".forest")
    rows.write_csv(data)
    run("train", data, *outcome, "--site-column", "site", "--trees", 10, "--exact", *training, "-o", model)
    run("report", model, data, "--site-column", "site", *options, "-o", path)
    return path.as_uri()


@pytest.fixture(scope="module")
def awkward(folder):
    rows = patients(400, 1).with_columns(pl.col("ill").replace(AWKWARD), site="St Mary's Hospital " + pl.col("site"))
    options = "--subgroup", AWKWARD["sex"]
    return reported(
        folder / "awkward.html", rows.rename(AWKWARD, strict=False), *options, training=["--oob", "--vote", "share"]
    )


@pytest.fixture(scope="module")
def letters(folder):
    rows = patients(2600, 2)
    return reported(
        folder / "letters.html", rows.with_columns(ill=np.array([*string.ascii_uppercase])[rows["age"] % 26])
    )


@pytest.fixture(scope="module")
def long_names(folder):
    name = "Malignant neoplasm of the WINDPIPE or lower respiratory tract, type " + (pl.col("age") // 6).cast(str)
    return reported(folder / "long_names.html", patients(600, 3).with_columns(ill=name))


@pytest.fixture(scope="module")
def causes(folder):
    run("report", *trained(folder, "causes", "--seed", 0), "--site-column", "site", "-o", folder / "causes.html")
    return (folder / "causes.html").as_uri()


@pytest.fixture(scope="module")
def millions(folder):
    rows = rows_with("number", 600, 0).with_columns(
        stay=pl.col("stay") * 1e8,
        age=pl.col("age").mul(11).cast(pl.Date),
        sex=pl.col("sex").replace({"f": "Otorhinolaryngological", "m": "IMMUNOHISTOCHEMISTRY"}),
        site="Kreiskrankenhausgesellschaft " + pl.col("site"),
    )
    return reported(folder / "millions.html", rows.rename({"sex": LONG_COLUMN}), outcome=("--target", "stay"))


@pytest.fixture(scope="module")
def annex(folder):
    (folder / "annex.toml").write_text(LONG_STUDY)
    run("study", "annex", folder / "annex.toml", "--site", "Kreiskrankenhausgesellschaft")
    return (folder / "annex.html").as_uri()


@pytest.fixture(scope="module")
def cohort(folder):
    rows = rows_with("causes", 3000, 0).with_columns(
        site="St Mary's Hospital " + pl.col("site"), dose=pl.col("dose") * 1e6
    )
    rows.with_columns(pl.col("sex").replace({"f": AWKWARD["yes"]})).rename(AWKWARD, strict=False).write_csv(
        folder / "all.csv"
    )
    options = "--time", "days", "--event", "cause", "--site-column", "site", "--by", AWKWARD["sex"], "--seed", 0
    run("cohort", folder / "all.csv", *options, "-o", folder / "cohort.html")
    return (folder / "cohort.html").as_uri()


@pytest.fixture(scope="module")
def experiments(folder):
    run("experiments", "packing", "order", "--quick", "-o", folder)
    return (folder / "index.html").as_uri()


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture(params=["awkward", "letters", "long_names", "causes", "millions", "annex", "cohort", "experiments"])
def any_page(page, request):
    page.goto(request.getfixturevalue(request.param))
    return page


def sheets(page):
    """The lines of text on each printed sheet, without its number."""
    printed = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert round(printed[0].mediabox.width) == 595
    texts = (unicodedata.normalize("NFKC", sheet.extract_text()) for sheet in printed)  # without ligatures
    return [
        [line.strip() for line in text.splitlines() if line.strip() != f"{number} of {len(printed)}"]
        for number, text in enumerate(texts, 1)
    ]


def test_names_stay_text_and_nothing_is_loaded(page, awkward):
    events = []
    for event in "request", "console", "pageerror", "dialog":
        page.on(event, lambda what: events.append(what))
    page.goto(awkward)
    assert len(events) == 1  # the request for the page itself
    assert page.locator("script, img").count() == 0
    assert all(name in page.inner_text("main") for name in AWKWARD.values())


def faults(page, width, media="screen"):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 844})
    page.evaluate(NEXT_FRAME)
    return {kind: found for kind, found in page.evaluate(FAULTS).items() if found}


def test_nothing_is_broken_cut_off_or_overlaid_on_a_phone_a_desktop_or_paper(any_page):
    assert faults(any_page, 390) == {}
    assert faults(any_page, 1100) == {}
    assert any_page.evaluate("[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth + 1)")
    assert faults(any_page, A4_TEXT_WIDTH, "print") == {}
    assert any_page.locator("details").count() == 0  # a closed one prints empty


def test_a_wide_table_says_that_it_scrolls_and_follows_the_arrow_keys(page, annex):
    page.goto(annex)
    faults(page, 390)
    sign = "table => getComputedStyle(table, '::before').display"
    wide = page.locator("#columns .scroll")
    assert (wide.evaluate(sign), page.locator("#parties .scroll").evaluate(sign)) == ("block", "none")
    wide.press("ArrowRight")
    page.wait_for_function("() => document.activeElement.scrollLeft > 0")
    page.emulate_media(media="print")
    assert not any("Scroll" in line for lines in sheets(page) for line in lines)


def test_any_axes_keep_their_texts_whole_and_apart(page):
    title = "Time from randomisation to death from any cause, or to the LAST CONTACT with the centre " + LONG_COLUMN
    ranges = (0, 1), (-9e10, 2e10), (1e9, 1e9 + 3), (3e-9, 3.1e-9), (1e-5, 9e-5), (1e-30, 1e200)
    axes = [
        *(Axis(title, limits) for limits in ranges),
        Axis("W" * 90, (1e-7, 1e11), log=True),
        *(Axis("Date", (1.6e9, 1.6e9 + span), dates=True) for span in (4e3, 9e5, 3e7, 9e8)),
    ]
    names = [Axis("", names=["Otorhinolaryngology ward"] * count) for count in (1, 2, 6, 40)]
    charts = [
        chart("", [Series(title, [0], [0])], x, y, small)
        for x, y in zip([*axes, *names], [*axes, *axes], strict=False)
        for small in (False, True)
    ]
    page.set_content("".join(charts))
    assert faults(page, 390) == {}
    for drawn in page.eval_on_selector_all("svg.chart", "all => all.map(one => one.textContent)")[: 2 * len(ranges)]:
        assert "".join(drawn.split()).count("".join(title.split())) >= 2


@pytest.mark.parametrize(
    ("address", "said"),
    [("annex", "epsilon 8 with delta 1e-06 for each training"), ("causes", "No privacy guarantee")],
)
def test_the_first_screen_of_a_phone_states_the_guarantee(page, request, address, said):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(request.getfixturevalue(address))
    box = page.locator("#guarantee").bounding_box()
    assert box["y"] + box["height"] < 844
    assert said in page.inner_text("#guarantee")


def test_on_a_phone_tables_scroll_under_their_row_names(any_page):
    any_page.set_viewport_size({"width": 320, "height": 800})
    assert any_page.evaluate("document.documentElement.scrollWidth") <= 320
    boxes = any_page.evaluate("""[...document.querySelectorAll('.scroll:has(.pinned)')].map(table => {
        table.scrollLeft = 10000
        return ['tbody th', 'tbody td:last-child'].map(part => table.querySelector(part).getBoundingClientRect())
    })""")
    assert boxes or any_page.url.endswith(("annex.html", "cohort.html"))
    for name, last_cell in boxes:
        assert 0 <= name["left"] < name["right"] <= last_cell["left"] + 1 < last_cell["right"] <= 320
    assert all(chart.bounding_box()["width"] > 250 for chart in any_page.locator("svg.chart").all())


def test_no_heading_ends_a_printed_sheet(any_page):
    headings = {text.strip() for text in any_page.locator("h2, h3, h4, .lead").all_inner_texts()}
    printed = sheets(any_page)
    assert headings & {line for lines in printed for line in lines}
    assert not headings & {lines[-1] for lines in printed}


def test_the_last_columns_of_wide_tables_are_printed(page, awkward, letters):
    for address, table in (awkward, "#groups .grid"), (letters, "#confusion .grid"):
        page.goto(address)
        printed = "".join("".join(line.split()) for lines in sheets(page) for line in lines)
        for cells in page.eval_on_selector_all(
            f"{table} tbody tr", "rows => rows.map(row => [...row.cells].slice(1).map(cell => cell.textContent))"
        ):
            assert "".join("".join(cells).split()) in printed


def test_the_experiments_state_their_level(page, experiments):
    page.goto(experiments)
    assert "99.99% interval" in page.inner_text("main")
