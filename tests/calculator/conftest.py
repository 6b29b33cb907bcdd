import pytest
from calculators import Calculator


@pytest.fixture
def page(browser):
    """Away from UTC and English, neither of which may change a result. Any complaint of the browser fails the test."""
    with browser.new_page(timezone_id="Pacific/Auckland", locale="de-DE") as page:
        page.complaints = []
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda what: page.complaints.append(str(what)))
        yield page
        assert page.complaints == []


@pytest.fixture
def opened(page, tmp_path):
    return lambda model, *options: Calculator(page, model, tmp_path / "calculator.html", *options)
