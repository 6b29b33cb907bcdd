"""The tables of an evaluation, for the terminal and the report."""

from collections.abc import Iterable, Mapping

from relayforest.errors import counted
from relayforest.evaluation.across_sites import across_sites
from relayforest.evaluation.results import Evaluation
from relayforest.metrics.catalogue import METRICS, Paired, Value, time_title, values_of
from relayforest.metrics.grids import Cell, Grid, Line, capital, cell
from relayforest.metrics.marks import meaning_of_mark
from relayforest.metrics.results import MARK, NOT_DEFINED, metric_text
from relayforest.outcomes import kind_named
from relayforest.outcomes.results import Metrics


def summary(evaluation: Evaluation, title: str) -> Grid:
    overall = evaluation.overall
    counts = values_of(overall, "rows", *["people"] * bool(overall.people))
    return overall.grid(title, "", {"": counts + overall.summary(evaluation.positive)})


def in_brief(evaluation: Evaluation) -> str:
    """Such as "RMSE 2.04 (1.96 to 2.13), MAE 1.63 (1.55 to 1.70), R squared 0.66 (0.63 to 0.69)"."""
    overall = evaluation.overall
    first = overall.main(evaluation.positive)[:3]
    return ", ".join(f"{overall.titled(one.metric, one.title)} {overall.cell(one)}" for one in first)


def note_on_marks(evaluations: Iterable[Evaluation]) -> str:
    """Empty where nothing is marked, as for a number at large sites."""
    floors = [
        one.floor
        for one in evaluations
        for metrics in (one.overall, *one.by_subgroup.values())
        if any(value.approximate for value in metrics.values())
    ]
    return meaning_of_mark(max(floors)) if floors else ""


def positive_class(evaluation: Evaluation) -> str:
    return "" if (name := evaluation.positive_class) is None else f"The positive class is “{name}”."


def _grouping_error(evaluation: Evaluation, metrics: Metrics, one: Paired, n_rows: int) -> float:
    """About the most by which groups move a difference: each site misplaces half a group of those it rests on."""
    size = metrics.size(Value(one.metric, None, one.cause, one.at)) * n_rows / metrics.rows
    return evaluation.floor / 2 * evaluation.n_sites**0.5 / max(size, 1)


def _paired_cells(
    evaluation: Evaluation, metrics: Metrics, one: Paired, n_rows: int, names: tuple[str, str]
) -> list[Cell]:
    """Both values, their difference, and the one of the two `names` that is better. `n_rows` were compared."""
    style, difference, mark = evaluation.overall.style(one.metric), one.difference, bool(one.approximate)
    verdict = "no clear difference"
    if difference and not difference.low <= 0 <= difference.high:
        verdict = names[(difference.low > 0) != one.higher_is_better]
        if mark and min(abs(difference.low), abs(difference.high)) < _grouping_error(evaluation, metrics, one, n_rows):
            verdict = "too close for grouped rows"
    fine = ".4f" if style == ".3f" else style
    return [cell(one.forest, style, mark), cell(one.theirs, style, mark), cell(difference, fine, mark), Cell(verdict)]


def _paired_lines(evaluation: Evaluation, found: Iterable[Paired], n_rows: int, names: tuple[str, str]) -> list[Line]:
    overall = evaluation.overall
    return [
        Line(capital(overall.titled(one.metric, one.title)), _paired_cells(evaluation, overall, one, n_rows, names))
        for one in found
    ]


def beside_regression(evaluation: Evaluation) -> Grid:
    columns = "Forest", capital(kind_named(evaluation.overall.outcome).regression), "Difference", "Better"
    risks_first = sorted(evaluation.overall.linear, key=lambda one: one.metric == "accuracy")
    lines = _paired_lines(evaluation, risks_first, evaluation.overall.rows, ("the forest", "the regression"))
    return Grid("Against the regression that it starts from", "Metric", columns, lines, positive_class(evaluation))


def beside_score(evaluation: Evaluation) -> list[Grid]:
    """Every metric on all rows; and then the most telling one at each site and in each subgroup."""
    if not ((against := evaluation.overall.against) and against.comparisons):
        return []
    title, first = f"Against “{against.column}”", against.comparisons[0]
    columns, names = ("Model", against.column, "Difference", "Better"), ("the model", "the score")

    def line(name: str, metrics: Metrics) -> Line:
        own = metrics.against or against
        same = (one for one in own.comparisons if one.title == first.title)
        cells = [_paired_cells(evaluation, metrics, one, own.rows, names) for one in same] or [[cell(None)] * 4]
        return Line(name, [cell(own.rows, ",.0f", bool(own.approximate)), *cells[0]])

    grids = [Grid(title, "Metric", columns, _paired_lines(evaluation, against.comparisons, against.rows, names))]
    for corner, by, groups in (
        ("Site", "site", evaluation.by_site),
        (evaluation.subgroup or "", evaluation.subgroup, evaluation.by_subgroup),
    ):
        lines = [line(name, metrics) for name, metrics in groups.items()]
        grids += [Grid(title, corner, ("Rows", *columns), lines, f"{capital(first.title)} by {by}.")] * bool(lines)
    return grids


def about_score(evaluation: Evaluation) -> str:
    """Sentences on the rows that were compared with an existing score, and on how its values were taken."""
    overall = evaluation.overall
    if (against := overall.against) is None:
        return ""
    name, mark = f"“{against.column}”", MARK * bool(against.approximate)
    too_few = ", or were left out with the few that have none, so that those cannot be told apart"
    if not against.rows_without:
        compared = f"The model and {name} are scored on all {counted(against.rows, 'row')}."
    elif against.rows:
        compared = (
            f"The model and {name} are scored on the same {mark}{counted(against.rows, 'row')}. The other "
            f"{mark}{against.rows_without:,} have no value of it{too_few * (evaluation.floor > 1)}."
        )
    else:
        enough = ", in a group that meets the minimum cell size" * (evaluation.floor > 1)
        return f"Nothing is compared with {name}: no scored row has a value of it{enough}."
    return f"{compared} {overall.score_meaning(against) if against.comparisons else 'They define no metric.'}"


def score_warning(evaluation: Evaluation) -> str:
    return evaluation.overall.score_warning(against) if (against := evaluation.overall.against) else ""


def by_group(heading: str, groups: Mapping[str, Metrics], evaluation: Evaluation) -> list[Grid]:
    """Each site's or subgroup's rows, outcome and metrics; and a further table for each time that rows reached."""
    overall, positive = evaluation.overall, evaluation.positive

    def by_caption(metrics: Metrics) -> dict[str, list[Value]]:
        """The caption names the class or the time, so the columns do not."""
        rows, people = values_of(metrics, "rows", "people")
        counts = [rows, people if metrics.people else rows._replace(metric="people")][: 1 + bool(overall.people)]
        found = {positive_class(evaluation): counts + metrics.outcome_values(positive)}
        for one in metrics.group_values(positive):
            if one.at is None or METRICS[one.metric].truncated:
                found[positive_class(evaluation)].append(one)
            else:
                found.setdefault(f"The risk{time_title(float(one.at), one.of)}:", []).append(one._replace(at=None))
        return {caption: [one._replace(of=None) for one in values] for caption, values in found.items()}

    grids, tables = [], {name: by_caption(metrics) for name, metrics in groups.items()}
    for caption, pooled in by_caption(overall).items() if groups else ():
        if any(one.value is not None for one in pooled):
            title = "By site" if groups is evaluation.by_site else f"By {heading}"
            grid = overall.grid(title, heading, {name: own[caption] for name, own in tables.items()}, caption)
            [total] = overall.grid(title, heading, {"All rows": pooled}).lines
            grids.append(grid._replace(lines=[*grid.lines, total._replace(is_total=True)]))
    return grids


def between_sites(evaluation: Evaluation) -> Grid:
    lines = []
    for one in filter(lambda one: one.summary, across_sites(evaluation)):
        style = evaluation.overall.style(one.metric)
        reach = " to ".join(metric_text(end, style) for end in one.prediction or ())
        reach = MARK * bool(one.approximate) + reach if reach else ("needs 3 sites" if one.sites < 3 else NOT_DEFINED)
        title = capital(evaluation.overall.titled(one.metric, one.title))
        lines.append(Line(title, [Cell(str(one.sites)), cell(one.summary, style, bool(one.approximate)), Cell(reach)]))
    return Grid("Across sites, with random effects", "Metric", ["Sites", "Mean", "95% range at a new site"], lines)
