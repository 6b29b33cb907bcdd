"""The page for an ethics board: what leaves each site under a study, and to whom."""

from relayforest import __version__
from relayforest.protocol.study import Study
from relayforest.report.page import render
from relayforest.settings import DEFAULT_DELTA, DEFAULT_FLOOR
from relayforest.tables.column_rule import ColumnRule


def annex_page(study: Study) -> str:
    rules = study.rules
    names = dict.fromkeys([*filter(None, [rules.label]), *(rules.features or ()), *rules.columns])
    columns = [(name, rules.columns.get(name, ColumnRule()).in_words()) for name in names]
    return render(
        "annex.html",
        study=study,
        columns=columns,
        least_floor=DEFAULT_FLOOR,
        default_delta=DEFAULT_DELTA,
        version=__version__,
    )
