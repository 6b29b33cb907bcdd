"""The pages on a desktop, on a phone and on paper."""

import io
import shutil
import string
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import run
from pages import trained
from pypdf import PdfReader
from small_forest import patients

AWKWARD = {
    "age": "<script>document.title='ran'</script>",
    "dose": "الجرعة اليومية",
    "sex": "性別" + "_very_long" * 12,
    "yes": "</svg><img src=x onerror=alert(1)>",
    "no": "{{ 7 * 7 }} &amp;",
}
A4_TEXT_WIDTH = 703  # pixels
CUT_OFF = "[...document.querySelectorAll('html, .scroll, section')].filter(e => e.scrollWidth > e.clientWidth + 1)"
CELLS = "rows => rows.map(row => [...row.cells].slice(1).map(cell => cell.textContent))"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("google-chrome") or playwright.chromium.executable_path
        if not shutil.which(path):
            pytest.skip("needs Chromium: run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


def reported(path, rows, *options, training=()):
    data, model = path.with_suffix(".csv"), path.with_suffix(".forest")
    rows.write_csv(data)
    run("train", data, "--label", "ill", "--site-column", "site", "--trees", 10, "--exact", *training, "-o", model)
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
def annex(folder):
    run("study", "annex", Path(__file__).parents[2] / "examples/heart/study.toml", "-o", folder / "annex.html")
    return (folder / "annex.html").as_uri()


@pytest.fixture(scope="module")
def experiments(folder):
    run("experiments", "packing", "order", "--quick", "-o", folder)
    return (folder / "index.html").as_uri()


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture(params=["awkward", "letters", "long_names", "causes", "annex", "experiments"])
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


def test_nothing_is_cut_off_on_a_desktop_or_on_paper(any_page):
    any_page.set_viewport_size({"width": 1100, "height": 800})
    assert any_page.evaluate(CUT_OFF) == []
    any_page.emulate_media(media="print")
    any_page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 800})
    assert any_page.evaluate(CUT_OFF) == []
    assert any_page.locator("details").count() == 0  # a closed one prints empty


def test_on_a_phone_tables_scroll_under_their_row_names(any_page):
    any_page.set_viewport_size({"width": 320, "height": 800})
    assert any_page.evaluate("document.documentElement.scrollWidth") <= 320
    boxes = any_page.evaluate("""[...document.querySelectorAll('.scroll')].map(table => {
        table.scrollLeft = 10000
        return ['tbody th', 'tbody td:last-child'].map(part => table.querySelector(part).getBoundingClientRect())
    })""")
    assert boxes or any_page.url.endswith("annex.html")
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
