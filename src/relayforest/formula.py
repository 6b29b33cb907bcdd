"""A regression's formula, as R users write it. It is parsed into names and numbers, and never run as code."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, NoReturn

from relayforest.digits import significant
from relayforest.errors import SettingsError
from relayforest.limits import MAX_FORMULA_LENGTH, MAX_FORMULA_TERMS, MAX_INTERACTION, MAX_KNOTS

LEAST_KNOTS = 3
LARGEST_NUMBER = 1e50  # A product of `MAX_INTERACTION` such numbers, times a coefficient, is still finite.

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
_NAME = r"`[^`]+`|[\w.]*\w[\w.]*"
_TOKEN = re.compile(rf"{_NUMBER}|{_NAME}|\S")
_MAX_DEPTH = 10  # of brackets
_STRATA = -1  # in place of a variable
_AS_CATEGORIES = "A column of text is a category already. For one of codes, give --categorical, or its type in a study."
_ADVICE = {
    **dict.fromkeys(["factor", "as.factor", "C", "relevel"], _AS_CATEGORIES),
    **dict.fromkeys(["ns", "bs", "poly", "cr", "s", "pspline"], "For a curve, write rcs(x, 4)."),
    "cluster": "Name the column of people with --id.",
}

Term = tuple[int, ...]  # the variables that it multiplies, in the order in which the formula first has them


class Variable(NamedTuple):
    """A column, or its logarithm, or a spline of either."""

    column: str
    shift: float | None = None  # it is log(column + shift)
    n_knots: int = 0
    knots: tuple[float, ...] = ()  # where the formula places them

    def named(self, column: str) -> str:
        """Without the spline, and with the column spelt as given."""
        if self.shift is None:
            return column
        shift = f" {'+' if self.shift > 0 else '-'} {significant(abs(self.shift), 15)}"
        return f"log({column}{shift * bool(self.shift)})"


class Formula(NamedTuple):
    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]  # main effects first, as in R
    has_strata: bool  # each site has an intercept or a baseline hazard of its own
    outcome: tuple[str, ...]  # the names before any `~`

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(one.column for one in self.variables))


@lru_cache(64)
def parse_formula(text: str) -> Formula:
    """Raises SettingsError, whose text begins with the word "formula"."""
    if len(text) > MAX_FORMULA_LENGTH:
        raise SettingsError(f"formula is longer than the limit of {MAX_FORMULA_LENGTH:,} characters.")
    return _Parser(text).formula()


class _Parser:
    """By recursive descent. From loose to tight, the operators are `+`, `*` and `:`."""

    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at = text, list(_TOKEN.finditer(text)), 0
        self._variables: list[Variable] = []

    def formula(self) -> Formula:
        texts = [token[0] for token in self._tokens]
        self._at = texts.index("~") + 1 if "~" in texts else 0
        outcome = tuple(text.strip("`") for text in texts[: self._at] if re.fullmatch(_NAME, text))
        terms = self._sum(0)
        if self._peek():
            self._fail("Join terms with +, : or *. Put a name with a space or a sign in backticks: `blood loss`.")
        if any(_STRATA in term and len(term) > 1 for term in terms):
            raise SettingsError("formula has strata(site) in an interaction. Add it by itself: ... + strata(site).")
        if not (own := sorted((term for term in terms if _STRATA not in term), key=len)):
            raise SettingsError("formula names no column. Give at least one, as in 'age + strata(site)'.")
        return Formula(tuple(self._variables), tuple(own), len(own) < len(terms), outcome)

    def _sum(self, depth: int) -> list[Term]:
        terms = self._product(depth)
        while self._take("+"):
            terms = _distinct(terms + self._product(depth))
        return terms

    def _product(self, depth: int) -> list[Term]:
        terms = self._interaction(depth)
        while self._take("*"):
            others = self._interaction(depth)
            terms = _distinct(terms + others + _crossed(terms, others))
        return terms

    def _interaction(self, depth: int) -> list[Term]:
        terms = self._atom(depth)
        while self._take(":"):
            terms = _crossed(terms, self._atom(depth))
        return terms

    def _atom(self, depth: int) -> list[Term]:
        if self._take("("):
            if depth == _MAX_DEPTH:
                self._fail(f"Brackets may lie at most {_MAX_DEPTH} deep.")
            terms = self._sum(depth + 1)
            self._expect(")")
            return terms
        if self._calls("strata"):
            if not (self._take("site") or self._take("Site")):
                self._fail("Only the sites can be strata. Write strata(site), whatever the column of sites is called.")
            self._expect(")")
            return [(_STRATA,)]
        variable = self._spline() if self._calls("rcs") else self._scalar()
        known = [one._replace(column=one.column.casefold()) for one in (*self._variables, variable)]
        if (position := known.index(known[-1])) == len(self._variables):
            self._variables.append(variable)
        return [(position,)]

    def _spline(self) -> Variable:
        variable, wording = self._scalar(), f"from {LEAST_KNOTS} to {MAX_KNOTS} knots"
        advice = f"A spline has {wording}: their number, as in rcs(x, 4), or their places, as in rcs(x, [10, 20, 50])."
        self._expect(",", advice)
        if end := "]" if self._take("[") else ")" * self._calls("c"):
            knots = [self._number()]
            while self._take(","):
                knots.append(self._number())
            if not LEAST_KNOTS <= len(knots) <= MAX_KNOTS or any(a >= b for a, b in pairwise(knots)):
                self._fail(f"Give {wording}, each above the one before.")
            self._expect(end)
            variable = variable._replace(n_knots=len(knots), knots=tuple(knots))
        elif self._peek() in map(str, range(LEAST_KNOTS, MAX_KNOTS + 1)):
            variable = variable._replace(n_knots=int(self._number()))
        else:
            self._fail(advice)
        self._expect(")")
        return variable

    def _scalar(self) -> Variable:
        if not self._calls("log"):
            return Variable(self._name())
        column, shift = self._name(), self._number() if self._peek() in ("+", "-") else 0.0
        self._expect(")", "Write log(x), or log(x + 1) for a column that has zeros.")
        return Variable(column, shift)

    def _name(self) -> str:
        name = self._peek()
        if re.fullmatch(_NUMBER, name):
            self._fail("A term is a column. The intercept is always there, and is not written.")
        if not re.fullmatch(_NAME, name):
            self._fail("A column's name must come here.")
        if self._peek(1) == "(":
            self._fail(_ADVICE.get(name, "The functions are log(x), rcs(x, 4) and strata(site)."))
        self._at += 1
        return name.strip("`")

    def _number(self) -> float:
        sign = -1 if self._take("-") else 1
        self._take("+")
        if not re.fullmatch(_NUMBER, text := self._peek()) or float(text) >= LARGEST_NUMBER:
            self._fail("A number must come here.")
        self._at += 1
        return sign * float(text)

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0] if self._at + ahead < len(self._tokens) else ""

    def _take(self, token: str) -> bool:
        self._at += (is_next := self._peek() == token)
        return is_next

    def _calls(self, function: str) -> bool:
        return self._peek(1) == "(" and self._take(function) and self._take("(")

    def _expect(self, token: str, advice: str = "") -> None:
        if not self._take(token):
            self._fail(advice or f"A {token!r} must come here.")

    def _fail(self, advice: str) -> NoReturn:
        rest = self._text[self._tokens[self._at].start() :] if self._peek() else ""
        where = f"{rest[:30] + '...' * (len(rest) > 30)!r}" if rest else "its end"
        raise SettingsError(f"formula cannot be read at {where}. {advice}")


def _crossed(terms: list[Term], others: list[Term]) -> list[Term]:
    return _distinct([tuple(sorted({*term, *other})) for other in others for term in terms])


def _distinct(terms: list[Term]) -> list[Term]:
    if len(terms := list(dict.fromkeys(terms))) > MAX_FORMULA_TERMS:
        raise SettingsError(f"formula has more than {MAX_FORMULA_TERMS} terms, which is the limit.")
    if max(map(len, terms)) > MAX_INTERACTION:
        raise SettingsError(f"formula has an interaction of more than {MAX_INTERACTION} columns, which is the limit.")
    return terms
