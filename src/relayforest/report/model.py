"""The report on a model, and its summary for a notebook."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from relayforest.diagnostics.importances import importance_basis, importances
from relayforest.diagnostics.sections import OUT_OF_BAG, OutOfBag
from relayforest.evaluation import grids
from relayforest.files import write_whole
from relayforest.forest.conditions import condition, top_of
from relayforest.forest.forest import Forest
from relayforest.report import effects, findings, guarantee, plots, training
from relayforest.report.equation import WrittenEquation
from relayforest.report.findings import TestResult
from relayforest.report.grids import grid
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


def write_report(path: str | os.PathLike[str], forest: Forest, name: str, tested: TestResult | None = None) -> None:
    page = render("report.html", name=name, **_summary(forest, tested), **_details(forest, tested))
    write_whole(path, page.encode(errors="replace"))  # a file's name need not be valid text


def notebook_summary(forest: Forest) -> Markup:
    return render("summary.html", **_summary(forest, None))


def _summary(forest: Forest, tested: TestResult | None) -> dict[str, Any]:
    return {
        "forest": forest,
        "tables": grids,
        "grid": grid,
        "kind": forest.kind,
        "training": training,
        "guarantee": guarantee,
        "evidence": findings.evidence_of(forest, tested),
        "enough": findings.enough_trees(forest, tested),
        "importances": _bars(forest.schema.names, importances(forest).tolist()),
    }


def _details(forest: Forest, tested: TestResult | None) -> dict[str, Any]:
    out_of_bag, spent = forest.section(OUT_OF_BAG, OutOfBag), forest.record.spent if forest.record else {}
    return {
        "tested": tested,
        "importance_basis": importance_basis(forest),
        "record": forest.record,
        "independent": findings.has_independent_trees(forest),
        "out_of_bag": out_of_bag,
        "permutation": _bars(forest.schema.names, out_of_bag.permutation_importances) if out_of_bag else None,
        "spent": _bars([*spent], [*spent.values()]),
        "order": findings.order_of(forest),
        "disclosures": findings.disclosed(forest),
        "tree": _top_branches(forest),
        "plots": plots,
        "effects": effects,
        "regression": forest.kind.regression,
        "equation": WrittenEquation.of(forest),
        "certificate": error_certificate,
        "methods": methods_paragraph,
    }


def _bars(names: Sequence[str], values: Sequence[float]) -> list[Bar]:
    ranked = sorted(zip(values, names, strict=False), key=lambda pair: -pair[0])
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
