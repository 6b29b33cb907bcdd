"""The report on a model, and its summary for a notebook."""

import os
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from relayforest import __version__
from relayforest.diagnostics.importances import split_importances
from relayforest.diagnostics.sections import OUT_OF_BAG, OutOfBag
from relayforest.files import write_whole
from relayforest.forest.conditions import condition, top_of
from relayforest.forest.forest import Forest
from relayforest.privacy.accounting import BUDGET, BudgetRecord
from relayforest.report import plots, tables
from relayforest.report.findings import Trial, enough_trees, evidence_of, order_of
from relayforest.report.methods import methods_paragraph
from relayforest.report.page import render
from relayforest.theory import error_certificate
from relayforest.trees.nodes import NODE

_TREE_LEVELS = 3
_FEATURES_SHOWN = 12


class Bar(NamedTuple):
    name: str
    value: float
    length: float  # from 0 to 1


class Branch(NamedTuple):
    condition: str
    branches: list["Branch"]


def write_report(path: str | os.PathLike[str], forest: Forest, name: str, trial: Trial | None = None) -> None:
    page = render("report.html", name=name, **_summary(forest, trial), **_details(forest, trial))
    write_whole(path, page.encode(errors="replace"))  # a file's name need not be valid text


def notebook_summary(forest: Forest) -> Markup:
    return render("summary.html", **_summary(forest, None))


def _summary(forest: Forest, trial: Trial | None) -> dict[str, Any]:
    return {
        "forest": forest,
        "tables": tables,
        "evidence": evidence_of(forest, trial),
        "enough": enough_trees(forest, trial),
        "importances": _bars(forest, split_importances(forest)),
        "budget": forest.section(BUDGET, BudgetRecord),
    }


def _details(forest: Forest, trial: Trial | None) -> dict[str, Any]:
    out_of_bag = forest.section(OUT_OF_BAG, OutOfBag)
    return {
        "trial": trial,
        "out_of_bag": out_of_bag,
        "permutation": _bars(forest, np.array(out_of_bag.permutation_importances)) if out_of_bag else None,
        "order": order_of(forest),
        "tree": _top_branches(forest),
        "floor": forest.record and forest.record.floor,
        "plots": plots,
        "regression": "logistic regression",
        "certificate": error_certificate,
        "methods": methods_paragraph,
        "version": __version__,
    }


def _bars(forest: Forest, values: np.ndarray) -> list[Bar]:
    ranked = sorted(zip(values.tolist(), forest.schema.names, strict=False), key=lambda pair: -pair[0])
    return [Bar(name, value, value / ranked[0][0]) for value, name in ranked[:_FEATURES_SHOWN] if value > 0]


def _top_branches(forest: Forest) -> list[Branch]:
    splits = top_of(forest.trees, 0, _TREE_LEVELS).splits
    numbers = {node: number for number, node in enumerate(splits[:, NODE].tolist())}

    def under(node: int) -> list[Branch]:
        if (number := numbers.get(node)) is None:
            return []
        return [
            Branch(condition(forest.schema, splits[number], right), under(2 * number + 1 + right))
            for right in (False, True)
        ]

    return under(0)
