"""The tables of docs/cohort.md: whether the errors, the check of units and `study plan` say what happens."""

import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from public_tables import predictions, print_details, print_table, public, read, run_parts, score

from relayforest.cohort.results import ALL, Cohort
from relayforest.errors import Notice
from relayforest.estimators.inputs import training_set
from relayforest.estimators.study_rows import under_study
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.protocol.jobs import planning
from relayforest.runtime.local import train
from relayforest.runtime.local_cohort import describe_cohort
from relayforest.runtime.traffic import Traffic
from relayforest.settings import Settings
from relayforest.study.file import read_study
from relayforest.study.study import NO_STUDY
from relayforest.tables.files import SiteFiles
from relayforest.tables.training_files import Sites, read_sites

TABLES = "heart", "stroke", "survival/rotterdam_gbsg", "survival/support2", "survival/ist", "regression/warfarin"
PLANNED = {
    "heart": (200, 600),
    "stroke": (400, 1500, 6000),
    "survival/ist": (400, 1500, 6000),
    "survival/rotterdam_gbsg": (300, 2000),
    "regression/warfarin": (600, 4000),
}
N_SITES, RUNS = 4, 10
STATISTICS = {
    "Counts": ("count", "missing"),
    "Means": ("mean",),
    "Deviations": ("sd",),
    "Quartiles and medians": ("q1", "median", "q3"),
    "Survival": ("survival",),
}


def outcome_of(name: str) -> OutcomeColumns:
    kind = {"regression": "number", "survival": "survival"}.get(name.split("/")[0], "classes")
    return OutcomeColumns("time", kind, "event") if kind == "survival" else OutcomeColumns("label", kind)


def dealt(table: pl.DataFrame) -> pl.DataFrame:
    return table.sample(fraction=1, shuffle=True, seed=0).with_columns(site=pl.int_range(pl.len()) % N_SITES)


def sites_of(table: pl.DataFrame, name: str) -> Sites:
    with tempfile.TemporaryDirectory() as scratch:
        table.write_csv(path := Path(scratch, "rows.csv"))
        return read_sites(SiteFiles([path], outcome_of(name), "site"))


def described(sites: Sites, exact: bool = False) -> Cohort:
    study = NO_STUDY.completed(sites.outcome)
    return describe_cohort(sites.whole, Settings(exact=exact), study, study.given(sites.outcome))


def _truth(table: pl.DataFrame, exact: Cohort, column: str, level: str, statistic: str) -> float | None:
    """Of everyone, from the pooled rows. Counts are the exact cohort's, which the tests hold against the rows."""
    if statistic in ("count", "missing"):
        is_comparable = level != "(other)"
        return exact.entry(column, statistic, level=level).value if is_comparable else None
    if statistic == "survival":
        times, events = table["time"].to_numpy(), table["event"].to_numpy() > 0
        steps = np.unique(times[events & (times <= float(level))])
        return float(np.prod([1 - (events & (times == step)).sum() / (times >= step).sum() for step in steps]))
    if not table[column].dtype.is_numeric():
        return None
    values = table[column].drop_nulls().to_numpy()
    shares = {"q1": 0.25, "median": 0.5, "q3": 0.75}
    if statistic in shares:
        return float(np.quantile(values, shares[statistic], method="inverted_cdf"))
    return float(values.mean() if statistic == "mean" else values.std(ddof=1))


def errors(folder: Path, names: tuple[str, ...] = TABLES) -> None:
    """How often a number of the whole cohort is within two of its errors of the truth."""
    found, details = defaultdict(list), []
    for name in names:
        table, own = dealt(read(folder, name)), defaultdict(list)
        sites, truths = sites_of(table, name), {}
        exact = described(sites, exact=True)
        for entry in (entry for _ in range(RUNS) for entry in described(sites).entries if entry.group == ALL):
            title = next((title for title, kinds in STATISTICS.items() if entry.statistic in kinds), None)
            if title and entry[:4] not in truths:
                truths[entry[:4]] = _truth(table, exact, entry.column, entry.level, entry.statistic)
            if title and (truth := truths[entry[:4]]) is not None:
                own[title].append(np.nan if entry.value is None else abs(entry.value - truth) / (entry.error + 1e-9))
        details.append([name, len(table), *(" / ".join(_shares(own[title])) for title in STATISTICS)])
        for title, distances in own.items():
            found[title] += distances
    print_details(["Given / within two errors / within four", "People", *STATISTICS], details)
    print_table(
        ["Of the whole cohort", "Given", "Within two errors", "Within four"],
        [[title, *_shares(found[title])] for title in STATISTICS],
    )


def _shares(distances: list[float]) -> list[str]:
    given = np.array(distances)[~np.isnan(distances)]
    shares = [len(given) / len(distances), (given <= 2).mean(), (given <= 4).mean()] if len(given) else []
    return [f"{share:.1%}" for share in shares]


def _unit_notices(table: pl.DataFrame, name: str) -> list[str]:
    sites = sites_of(table, name)
    with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
        described(sites)
    return [text for text in (str(one.message) for one in caught) if "wrong unit" in text]


def units(folder: Path) -> None:
    """One of four even sites has a measurement in another unit; and the notices at real sites, left as they are."""
    measurements = {
        "heart": ("age", "trestbps", "thalach"),
        "stroke": ("AGE", "RSBP", "RDELAY"),
        "survival/support2": ("age", "crea", "wblc", "temp"),
        "survival/rotterdam_gbsg": ("age", "nodes"),
    }
    lines = []
    for factor in 2.2, 10, 88:
        named, wrongly = [], 0
        for name, columns in measurements.items():
            for column in columns:
                scaled = pl.when(site=1).then(pl.col(column) * factor).otherwise(column).alias(column)
                texts = _unit_notices(dealt(read(folder, name)).with_columns(scaled), name)
                named.append(any(repr(column) in text and "site '1'" in text for text in texts))
                wrongly += len(texts) - named[-1]
                if not named[-1]:
                    print_details(["Missed", name, column, str(factor)], [])
        lines.append([f"{factor} times", f"{sum(named)} of {len(named)}", wrongly])
    real = [text for name in TABLES if "site" in (table := read(folder, name)) for text in _unit_notices(table, name)]
    print_details(["At the real sites"], [[text[:130]] for text in real])
    print_table(
        ["A wrong unit", "Found", "Other notices"], [*lines, ["None, at the tables' real sites", "", len(real)]]
    )


def _planned(table: str, folder: Path, size: int, path: Path) -> list[object]:
    """The plan beside runs on other rows each. Their trips are those of simulated sites that are watched."""
    sites, losses, trips = np.arange(size) % N_SITES, [], []
    for seed in range(RUNS):
        whole = public(folder, table, seed)
        study, rows = read_study(whole.write_study(path)), whole._replace(X=whole.X[:size], y=whole.y[:size])
        exact, noisy = (rows.fit(sites, random_state=seed, study=path, exact=one) for one in (True, False))
        losses.append(score(rows, predictions(exact, rows.X_test)) - score(rows, predictions(noisy, rows.X_test)))
        data = under_study(training_set(rows.X, rows.y, sites, kind=rows.outcome), study)
        train(data.by_site(), Settings(random_state=seed), data.given, watch=(traffic := Traffic()))
        trips.append(traffic.rounds)
    people = dict.fromkeys(map(str, range(N_SITES)), size // N_SITES)
    has_event = (whole.y["event"] if rows.outcome == "survival" else whole.y) > 0
    outlook = planning.outlook(study, Settings(), people, 0.5 if rows.outcome == "number" else has_event.mean())
    cohort = describe_cohort(data.by_site(), Settings(exact=False), study, data.given)
    counts = [one.error for one in cohort.entries if (one.group, one.statistic) == (ALL, "missing") and one.error]
    noise = planning.cohort_noise(study, Settings(), people, by_site=True).count_of_all
    return [
        f"{planning.trips(study, Settings(), N_SITES).model} / {min(trips)} to {max(trips)}",
        f"{noise:.0f} / {np.median(counts):.0f}",
        f"{outlook.loss:.1f} / {np.mean(losses):z.1f}",
        outlook.verdict,
    ]


def plan(folder: Path, tables: dict[str, tuple[int, ...]] = PLANNED) -> None:
    """Each cell is what the plan says, and then what runs gave."""
    with tempfile.TemporaryDirectory() as scratch:
        lines = [
            [name.split("/")[-1], f"{size:,}", *_planned(name, folder, size, Path(scratch, "study.toml"))]
            for name, sizes in tables.items()
            for size in sizes
        ]
    print_table(["Table", "People", "Trips", "Error of a count", "Points lost to noise", "Verdict"], lines)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (errors, units, plan)}, __doc__)
