"""A site's classes and columns beside the federation's totals."""

import datetime
import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from relayforest.cli.output import print_table
from relayforest.protocol.schema.mismatches import class_counts_of, mismatches, notice_mismatches, profile_of
from relayforest.protocol.schema.totals import PERCENTS, ShowTotals, Totals
from relayforest.tables.rows import Rows
from relayforest.tables.table import Levels


def beside_totals(rows: Rows, totals: Totals) -> dict[str, Any]:
    """The federation's ranges run from its 5th to its 95th percentile: no site sends a least or a greatest value."""
    table, weights = rows.features, class_counts_of(rows, totals.classes)[1]
    shares = (counts / max(counts.sum(), 1) for counts in (weights, totals.class_counts))
    classes = [
        {"class": name, "share": own, "share_at_all": overall}
        for name, own, overall in zip(totals.classes, *shares, strict=True)
    ]
    profile, columns = profile_of(table, totals.numeric), []
    for at, name in enumerate(table.find(totals.numeric)):
        columns.append(
            {
                "column": name,
                "kind": table.stored[name].kind,
                "missing": 1 - profile.n_present[at] / table.n_rows,
                "missing_at_all": 1 - totals.n_present[at] / max(totals.n_rows, 1),
                "range": [profile.least[at], profile.most[at]],
                "range_at_all": totals.percentiles[at, np.isin(PERCENTS, (5, 95))],
            }
        )
    for name, column in table.stored.items():
        if isinstance(column, Levels):
            columns.append({"column": name, "kind": "text", "missing": table[name].missing().mean()})
    return {"rows": table.n_rows, "rows_at_all": totals.n_rows, "classes": classes, "columns": columns}


def print_beside_totals(site: str, found: dict[str, Any]) -> None:
    classes = [(one["class"], f"{one['share']:.1%}", f"{one['share_at_all']:.1%}") for one in found["classes"]]
    print_table(("class", "here", "all sites"), classes, f"{site}: {found['rows']:,} of {found['rows_at_all']:,} rows")
    columns = [
        (
            one["column"],
            f"{one['missing']:.0%}",
            f"{one['missing_at_all']:.0%}" if "range" in one else "",
            *(_range(one[key], one["kind"]) if key in one else "" for key in ("range", "range_at_all")),
        )
        for one in found["columns"]
    ]
    print_table(("column", "missing here", "all sites", "range here", "all sites, 5% to 95%"), columns, "Its columns")


def _range(ends: Any, kind: str) -> str:
    if not np.isfinite(ends).all():
        return "none"
    if kind == "date" and np.abs(ends).max() < 6e10:  # the years that Python has
        return " to ".join(f"{datetime.date(1970, 1, 1) + datetime.timedelta(seconds=end)}" for end in ends)
    return " to ".join(
        np.format_float_positional(end, 4, fractional=False, trim="-") if 1e-6 < abs(end) < 1e12 else f"{end:.4g}"
        for end in ends
    )


def show_at_site(rows: Rows, shown: ShowTotals) -> None:
    """For a real site's operator, on standard error like its other news."""
    with redirect_stdout(sys.stderr):
        print_beside_totals("This site", beside_totals(rows, shown.totals))
    notice_mismatches({"": mismatches(rows, shown)}, most=None)
