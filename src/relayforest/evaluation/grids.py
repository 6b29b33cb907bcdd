"""The tables of an evaluation, for the terminal and the report."""

from collections.abc import Callable, Mapping

from relayforest.evaluation.across_sites import across_sites
from relayforest.evaluation.results import Evaluation
from relayforest.metrics.catalogue import Comparison, Value, values_of
from relayforest.metrics.grids import Cell, Grid, Line, capital, cell
from relayforest.metrics.results import metric_text
from relayforest.outcomes.results import Metrics


def summary(evaluation: Evaluation, title: str) -> Grid:
    overall = evaluation.overall
    rows, *others = values_of(overall)
    people = values_of(overall, "people") if overall.people else []
    return overall.grid(title, "", {"": [rows, *people, *others]})


def in_brief(evaluation: Evaluation) -> str:
    """Such as "AUC 0.871 (0.842 to 0.895), accuracy 80.1% (78.0% to 82.1%)"."""
    overall = evaluation.overall
    first = overall.main(evaluation.positive)[:2]
    return ", ".join(f"{one.title} {metric_text(one.value, overall.style(one.metric))}" for one in first)


def positive_class(evaluation: Evaluation) -> str:
    """A sentence that names it, where there is one."""
    return "" if (name := evaluation.positive_class) is None else f"The positive class is “{name}”."


def beside_regression(evaluation: Evaluation) -> Grid:
    def line(one: Comparison) -> Line:
        style, difference = evaluation.overall.style(one.metric), one.difference
        fine = ".4f" if style == ".3f" else style
        verdict = "no clear difference"
        if difference and not difference.low <= 0 <= difference.high:
            verdict = "the forest" if (difference.low > 0) == one.higher_is_better else "the regression"
        cells = cell(one.forest, style), cell(one.linear, style), cell(difference, fine), Cell(verdict)
        return Line(capital(one.title), cells)

    columns = "Forest", capital(evaluation.overall.kind.regression), "Difference", "Better"
    title, lines = "Against the regression that it starts from", list(map(line, evaluation.overall.linear))
    return Grid(title, "Metric", columns, lines, positive_class(evaluation))


def by_group(heading: str, groups: Mapping[str, Metrics], evaluation: Evaluation) -> list[Grid]:
    """Each site's or subgroup's rows and outcome, and then its metrics."""
    overall, positive = evaluation.overall, evaluation.positive

    def sizes(metrics: Metrics) -> list[Value]:
        people = [Value("people", metrics.people or metrics.rows)] if overall.people else []
        return [Value("rows", metrics.rows), *people, *metrics.outcome_values(positive)]

    def quality(metrics: Metrics) -> list[Value]:
        """Not at a time that no row was followed to."""
        pairs = zip(metrics.group_values(positive), overall.group_values(positive), strict=True)
        return [one for one, pooled in pairs if one.at is None or pooled.value is not None]

    def grid(title: str, values: Callable[[Metrics], list[Value]]) -> Grid:
        """The caption names the positive class, so the columns do not."""
        own, total = (
            overall.grid(title, heading, {name: list(map(_of_no_class, values(one))) for name, one in part.items()})
            for part in (groups, {"All rows": overall})
        )
        lines = [*own.lines, total.lines[0]._replace(is_total=True)]
        return total._replace(lines=lines, caption=positive_class(evaluation))

    by = "site" if groups is evaluation.by_site else heading
    return [grid(f"Rows by {by}", sizes), grid(f"By {by}", quality)] if groups else []


def between_sites(evaluation: Evaluation) -> Grid:
    lines = []
    for one in filter(lambda one: one.summary, across_sites(evaluation)):
        style = evaluation.overall.style(one.metric)
        reach = " to ".join(metric_text(end, style) for end in one.prediction) if one.prediction else "needs 3 sites"
        lines.append(Line(capital(one.title), [Cell(str(one.sites)), cell(one.summary, style), Cell(reach)]))
    return Grid("Across sites, with random effects", "Metric", ["Sites", "Mean", "95% range at a new site"], lines)


def _of_no_class(value: Value) -> Value:
    return value._replace(of=None) if value.at is None else value
