"""A formula is parsed, and never run."""

import numpy as np
import pandas as pd
import patsy
import pytest
from formulas import fitted
from hypothesis import given, settings
from hypothesis import strategies as st

from relayforest.errors import SettingsError
from relayforest.forest.formula_design import spline_parts
from relayforest.formula import Variable, parse_formula
from relayforest.settings import Settings


def terms_in(text):
    formula = parse_formula(text)
    return [":".join(formula.variables[at].column for at in term) for term in formula.terms]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("a*b + c", "a b c a:b"),
        ("a:b + b:a + A", "a a:b"),
        ("(a + b) * c", "a b c a:c b:c"),
        ("a*b*c", "a b c a:b a:c b:c a:b:c"),
        ("a:b * c", "c a:b a:b:c"),
        ("died ~ ph.ecog + `blood loss` + 5yr + größe", "ph.ecog|blood loss|5yr|größe"),
        ("Surv(time, status) ~\n log + rcs + strata(site)", "log rcs"),
    ],
)
def test_terms_are_expanded_and_ordered_as_in_r(text, terms):
    assert terms_in(text) == terms.split("|" if "|" in terms else " ")


def test_functions_keep_their_numbers():
    formula = parse_formula("log(a) + log(b + 0.5) + rcs(c, 5) + rcs(log(d-1), [-1, 2e-1, 3]) + rcs(e, c(1, 2, 3))")
    assert formula.variables == (
        Variable("a", 0.0),
        Variable("b", 0.5),
        Variable("c", None, 5),
        Variable("d", -1.0, 3, (-1.0, 0.2, 3.0)),
        Variable("e", None, 3, (1.0, 2.0, 3.0)),
    )
    assert not formula.has_strata


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "at its end. A column's name must come here"),
        ("age sex", "at 'sex'. Join terms"),
        ("age - 1", "at '- 1'"),
        ("1 + age", "The intercept is always there"),
        ("factor(grade)", "give --categorical"),
        ("ns(age, 3)", "write rcs"),
        ("__import__('os').system('true')", "The functions are"),
        ("log(age * 2)", r"Write log\(x\)"),
        ("rcs(age)", "from 3 to 7 knots"),
        ("rcs(age, 2)", "from 3 to 7 knots"),
        ("rcs(age, [1, 3, 2])", "each above the one before"),
        ("rcs(age, [1, 2, 1e99])", "A number must come here"),
        ("strata(hospital) + age", "Only the sites can be strata"),
        ("age * strata(site)", "in an interaction"),
        ("strata(site)", "names no column"),
        ("a:b:c:d:e", "more than 4 columns"),
        ("(" * 5000, "at most 10 deep"),
        ("*".join(f"({'+'.join(f'{name}{at}' for at in range(20))})" for name in "abcd"), "more than 300 terms"),
        ("a+" * 6000, "longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_place(text, said):
    with pytest.raises(SettingsError, match=f"^formula .*{said}"):
        Settings(formula=text)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"ab()[],+-*:~` 3", "log", "rcs", "strata", "site", "1e9", "c("]), max_size=12))
def test_any_text_gives_a_formula_or_a_clear_error(tokens):
    try:
        formula = parse_formula("".join(tokens))
    except SettingsError as error:
        formula, fault = None, str(error)
    assert formula.terms if formula else fault.startswith("formula ")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"incomplete": "drop"}, "Give a formula too"),
        ({"formula": "a", "vote": "count"}, "has no regression"),
        ({"n_estimators": 0, "oob_score": True}, "validate instead"),
        ({"formula": "a", "exchanges": 7}, "at least 8"),
    ],
)
def test_settings_that_do_not_go_with_it_are_refused(settings, said):
    with pytest.raises(SettingsError, match=said):
        Settings(**settings)


def test_a_spline_is_harrells_and_straight_beyond_its_knots():
    knots, x = (1.0, 2.5, 4.0, 9.0), np.linspace(-5, 30, 71)

    def cube(knot):
        return (x - knot).clip(0) ** 3

    for knot, part in zip(knots, spline_parts(x, knots), strict=False):
        np.testing.assert_allclose(
            part, (cube(knot) - cube(4) * (9 - knot) / 5 + cube(9) * (4 - knot) / 5) / 64, atol=1e-9
        )
    far = next(spline_parts(np.array([1e9, 2e9, 3e9]), knots))
    assert far[2] - far[1] == pytest.approx(far[1] - far[0], rel=1e-12)


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@pytest.mark.parametrize("formula", ["g * h", "x * g", "x:g + h", "g + g:h", "g * h * x"])
def test_the_design_spans_what_patsys_does(formula):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=300), "g": random.choice(list("abc"), 300), "h": [*"uv"] * 150})
    y, matrix = random.normal(size=300), np.asarray(patsy.dmatrix(formula, X))
    model = fitted("number", X, y, formula=formula, exact=True)
    assert len(model.forest_.coefficients) == matrix.shape[1]
    np.testing.assert_allclose(model.predict(X), matrix @ np.linalg.lstsq(matrix, y)[0], atol=1e-5)
