"""What a person sees and does on the page."""

import io
import itertools
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from calculators import FEATURES, FORMULA, patients, predicted, trained
from command_line import run
from pypdf import PdfReader

PATIENT = dict(zip(FEATURES, ["71", "30.5", "12", "high", "1", "2021-03-04"], strict=True))
STUDY = """
horizons = [100, 365, 730]
columns.days.unit = "days"
columns.cause.map = { 0 = 0, stroke = 1, bleed = 2 }
columns.age.range = [18, 100]
"""
AWKWARD = {
    "age": "</script><script>alert(1)</script><!--",
    "crp": "الجرعة اليومية",
    "size": "__proto__",
    "er": "W" * 90,
    "grade": "{{ 7 * 7 }} &amp; </body>",
    "high": "</option><img src=x onerror=alert(2)>" + "M" * 60,
    "yes": "</title><img src=x onerror=alert(3)>",
    "IV": "M" * 70,
}


def shared(outcome, *options, **named):
    def model(tmp_path_factory):
        return trained(tmp_path_factory.mktemp("model"), outcome, "--exact", "--seed", 0, *options, **named)

    return pytest.fixture(model, scope="module")


risk, stage, stay = shared("two classes"), shared("many classes"), shared("number")
causes = shared("causes", study=STUDY, rows=patients(900).replace({"cause": {1: "stroke", 2: "bleed"}}))


def test_there_is_no_result_until_something_is_entered_or_once_it_is_cleared(opened, risk):
    calculator = opened(risk)
    blank = calculator.text("result")
    assert blank == "Result Enter at least one value to see a prediction."
    assert "5 of 6 values are unknown" in calculator.enter({"age": "50"}).text("result")
    calculator.enter(PATIENT).page.get_by_text("Clear all").click()
    assert (calculator.text("result"), calculator.numbers) == (blank, None)


def test_the_words_say_what_the_numbers_do(opened, risk, stage, stay, causes):
    calculator = opened(risk).enter(PATIENT | {"age": "45"})
    count = round(100 * calculator.numbers["probabilities"][1])
    assert calculator.text("figure") == f"{count}%"
    assert calculator.text("sentence") == f"For about {count} in 100 people like this, “died” is “yes”."
    assert calculator.page.locator(".crowd .full").count() == count

    numbers = opened(stage).enter(PATIENT).numbers
    assert calculator.text("figure") == f"{numbers['prediction']}: {max(numbers['probabilities']):.0%}"

    numbers = opened(stay, "--level", 0.8).enter(PATIENT).numbers
    said = "about {prediction:.1f}. For about 80 in 100 people like this, it lies between {lower:.1f} and {upper:.1f}."
    assert calculator.text("sentence").endswith(said.format(**numbers))

    incidence = 100 * np.array(opened(causes).enter(PATIENT).numbers["incidence"])
    said = "About {:.0f} in 100 people like this have an event of {} by {}."
    assert calculator.text("sentence") == said.format(incidence[1].sum(), "any cause", "365 days (1 year)")
    calculator.enter({"Risk by": "100 days", "Risk of": "“bleed”"})
    assert calculator.text("sentence") == said.format(incidence[0, 1], "“bleed”", "100 days")
    assert calculator.reasons()["This patient"] == round(incidence[0, 1], 1)


def test_the_page_has_the_studys_title_and_units_as_text(opened, tmp_path):
    study = 'title = "Stroke <b>2</b>"\ncolumns.crp.unit = "<i>mg</i>/L"\ncolumns.age.unit = "years"'
    model = trained(tmp_path, "two classes", study=study)
    calculator = opened(model).enter({"crp (<i>mg</i>/L)": "30.5", "age (years)": "71"})
    assert calculator.page.title() == calculator.page.inner_text("h1") == "Stroke <b>2</b>"
    row = pd.DataFrame({name: [{"crp": 30.5, "age": 71}.get(name)] for name in FEATURES})
    assert calculator.numbers["probabilities"][1] == pytest.approx(
        predicted(model, row, tmp_path)["p_yes"][0], abs=1e-6
    )


def test_a_time_past_follow_up_is_not_given_as_if_it_were_known(opened, causes):
    sentence = opened(causes, "--at", "99999").enter(PATIENT).text("sentence")
    assert "(the end of follow-up)" in sentence
    assert "99,999" not in sentence


def test_an_event_is_not_named_after_a_column_that_says_the_opposite(opened, tmp_path):
    rows = patients(300).assign(alive=lambda rows: 1 - rows.dead)[["age", "days", "alive"]]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text('time = "days"\nevent = "alive"\ncolumns.alive.map = { 0 = 1, 1 = 0 }')
    for options in ("--time", "days", "--censored", "alive"), ("--study", tmp_path / "study.toml"):
        run("train", tmp_path / "rows.csv", *options, "--trees", 5, "-o", tmp_path / "m.forest")
        calculator = opened(tmp_path / "m.forest").enter({"age": "50"})
        assert "have the event by" in calculator.text("sentence")
        assert "alive" not in calculator.page.title()


def test_a_unanimous_forest_does_not_claim_certainty(opened, tmp_path):
    rows = patients(300)[["age", "site"]].assign(died=lambda rows: np.where(rows.age > 75, "yes", "no"))
    calculator = opened(trained(tmp_path, "two classes", "--preset", "bagging", rows=rows))
    for age, chance, figure, words in ("85", 1, "over 99%", "more than 99 in"), ("35", 0, "under 0.1%", "fewer than 1"):
        assert calculator.enter({"age": age}).numbers["probabilities"][1] == chance
        assert (calculator.text("figure"), words in calculator.text("sentence")) == (figure, True)
        assert not re.search(r"(?<![\d.])(0|100)(\.0+)?%", calculator.text("result"))


def test_a_weighted_score_is_not_called_a_share_of_people(opened, tmp_path):
    calculator = opened(trained(tmp_path, "two classes", "--exact", "--class-weight", "yes=9,no=1")).enter(PATIENT)
    assert calculator.text("sentence").startswith("The weighted score of “yes” is ")
    assert "people like this" not in calculator.text("result")


def test_the_reasons_are_shapley_values_against_the_typical_patient(opened, stay, tmp_path):
    calculator, patient = opened(stay), PATIENT | {"crp": "", "admitted": ""}
    typical = dict(pair.split(" ") for pair in calculator.text("typical").split("; "))
    assert (abs(int(typical["age"]) - patients(900).age.median()) <= 2, typical["grade"]) == (True, "low")
    groups = {f"{name}: {text} instead of {typical[name]}": [name] for name, text in patient.items() if text}
    groups["2 unknown values"] = ["crp", "admitted"]
    orders = list(itertools.permutations(groups))
    steps = [
        typical | {name: patient[name] for group in order[:n_taken] for name in groups[group]}
        for order in orders
        for n_taken in range(len(groups) + 1)
    ]
    walks = predicted(stay, pd.DataFrame(steps), tmp_path).prediction.to_numpy().reshape(len(orders), -1)
    expected = pd.Series(np.diff(walks).ravel()).groupby(np.ravel(orders)).mean()

    lines = calculator.enter(patient).reasons()
    start, *changes, end = lines.values()
    assert [start, end] == walks[0, [0, -1]].round(1).tolist()
    assert start + sum(changes) == pytest.approx(end)
    large = expected[abs(expected) > 0.1]
    assert len(large) > 2
    assert {name: lines[name] for name in large.index} == pytest.approx(large.to_dict(), abs=0.1)


def test_the_reasons_of_many_columns_are_those_of_an_additive_model_and_add_up(opened, tmp_path):
    random, names = np.random.default_rng(0), [f"x{at}" for at in range(16)]
    rows = pd.DataFrame(random.integers(0, 10, (900, 16)), columns=names)
    rows = rows.assign(stay=rows @ np.arange(-5, 11) / 4 + random.normal(size=900), site=["a", "b", "c"] * 300)
    model = trained(tmp_path, "number", "--exact", "--trees", 0, "--formula", "+".join(names), rows=rows)
    calculator = opened(model).enter(dict.fromkeys(names, "9"))
    lines, whole = calculator.reasons(), calculator.numbers["prediction"]
    start, *changes, end = lines.values()
    assert start + sum(changes) == pytest.approx(end)
    for line, change in list(lines.items())[1:-2]:
        name, typical = re.fullmatch(r"(\w+): 9 instead of (\d)", line).groups()
        assert whole - calculator.enter({name: typical}).numbers["prediction"] == pytest.approx(change, abs=0.1)
        calculator.enter({name: "9"})


def test_a_decimal_comma_is_confirmed_and_what_is_unclear_stops_the_prediction(opened, risk):
    calculator = opened(risk).enter(PATIENT)
    before = calculator.numbers
    assert calculator.enter({"crp": "30,5"}).numbers == before
    assert calculator.beside("crp").endswith("Read as 30.5.")
    assert "decimal point" in calculator.enter({"crp": "1.250"}).beside("crp")
    for name, text, said in [
        ("crp", "1,250", "Write 1250, or for a decimal 1,2500"),
        *(("crp", text, "not a number") for text in ("1.250,5", "12 mg", "0x10", "1 2", "Infinity", "1e999", "-")),
        *(("admitted", text, "not a date") for text in ("03/04/2021", "2021-02-30", "2021-03", "2021-03-04 25:00")),
    ]:
        assert said in calculator.enter({name: text}).beside(name)
        assert calculator.text("result") == f"Result There is no prediction until you correct “{name}”."
        assert calculator.field(name).get_attribute("aria-invalid") == "true"
        assert calculator.enter({name: PATIENT[name]}).numbers == before


def test_a_value_out_of_range_gets_a_message_at_its_field_and_in_the_result(opened, causes):
    calculator = opened(causes).enter(PATIENT | {"age": "100"})
    assert (calculator.beside("age"), calculator.beside("er")) == ("From 18 to 100.", "Usually 0 or 1.")
    usual = re.fullmatch(r"Usually (.+) to (.+)\.", calculator.beside("size")).groups()
    assert list(map(float, usual)) == pytest.approx(patients(900)["size"].quantile([0.025, 0.975]), rel=0.2)
    assert "Above the usual range" in calculator.enter({"size": "65"}).beside("size")
    assert calculator.text("cautions") == ""
    calculator.enter({"age": "101", "size": "250"})
    assert "Outside the study's range" in calculator.beside("age")
    assert "Far above the usual range" in calculator.beside("size")
    assert calculator.text("cautions") == "This result may be wrong. See the message at “age”, “size”."


def test_a_value_that_the_regression_fills_in_is_named(opened, tmp_path):
    model = trained(tmp_path, "number", "--exact", "--trees", 0, "--formula", FORMULA, "--incomplete", "drop")
    calculator = opened(model).enter(PATIENT | {"crp": "", "grade": ""})
    assert "filled in a value for “crp”, “grade”" in calculator.text("cautions")
    said = r"no term for an unknown value, and takes “(\S+)” in its place"
    taken, before = {name: re.search(said, calculator.beside(name))[1] for name in ("crp", "grade")}, calculator.numbers
    assert calculator.enter(taken).numbers == pytest.approx(before, rel=1e-3)
    assert calculator.text("cautions") == ""
    assert "needs a logarithm" in calculator.enter({"crp": "-1"}).beside("crp")


def test_a_keyboard_is_enough_and_a_screen_reader_is_told(opened, page, causes):
    page.set_viewport_size({"width": 320, "height": 480})
    calculator = opened(causes)
    for text in PATIENT.values():
        page.keyboard.press("Tab")
        page.keyboard.type(text)
        field, bar = page.locator(":focus").bounding_box(), page.locator("#bar").bounding_box()
        assert 0 <= field["y"] <= bar["y"] - field["height"] < bar["y"] + bar["height"] <= 480
    by_keys, sentence = calculator.numbers, calculator.text("sentence")
    assert calculator.text("figure") in calculator.text("glance")
    page.get_by_role("status").get_by_text(sentence).wait_for()
    for key in "Tab", "Tab", "Enter", "Tab", "ArrowDown":
        page.keyboard.press(key)
    assert "by 730 days" in calculator.text("sentence")
    assert 0 < page.locator("#sentence").bounding_box()["y"] < 480
    assert calculator.enter(PATIENT).numbers == by_keys


@pytest.mark.parametrize("outcome", ["two classes", "many classes"])
def test_names_stay_text_and_fit_a_phone(opened, page, outcome, tmp_path):
    rows = patients(900).replace(AWKWARD).rename(columns=AWKWARD)
    calculator = opened(trained(tmp_path, outcome, "--exact", rows=rows))
    calculator.enter({AWKWARD.get(name, name): AWKWARD.get(text, text) for name, text in PATIENT.items()})
    assert page.locator("label").all_inner_texts() == [AWKWARD.get(name, name) for name in FEATURES]
    assert AWKWARD["high"] in calculator.text("reasons")
    assert AWKWARD["yes" if outcome == "two classes" else "IV"] in calculator.text("result")
    assert outcome != "two classes" or AWKWARD["yes"] in page.title()
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    for width in 320, 900:
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.eval_on_selector_all("section", "all => all.every(one => one.scrollWidth <= one.clientWidth)")


def test_nothing_is_sent_or_stored_even_from_a_server(page, risk, tmp_path):
    run("export", risk, "-o", tmp_path / "c.html", "--allow-exact")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address := f"http://127.0.0.1:{server.server_port}/c.html")
        page.get_by_label("age", exact=True).press_sequentially("71\n")
        page.get_by_role("status").get_by_text("people like this").wait_for()
        assert (sorted(asked), page.url) == (["/c.html", address], address)
        assert page.context.storage_state() == {"cookies": [], "origins": []}
        assert page.evaluate("[sessionStorage.length, history.state, window.name]") == [0, None, ""]
        assert page.complaints == []

        assert page.evaluate("fetch('c.html').then(() => 'sent', () => 'refused')") == "refused"
        assert any("Content Security Policy" in text for text in page.complaints)
        page.complaints.clear()
        page.reload()
        assert page.get_by_label("age", exact=True).input_value() == ""
        server.shutdown()


def test_a_printout_has_the_values_the_result_and_the_caveats(opened, page, causes):
    calculator = opened(causes).enter(PATIENT)
    sheets = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    first = "".join(sheets[0].extract_text().split())
    for text in *PATIENT.values(), calculator.text("sentence"), "This patient", "clinical judgement":
        assert "".join(text.split()) in first
    assert "Clearall" not in first
