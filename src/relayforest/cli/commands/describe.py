"""`relayforest describe`: what a model file holds."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.output import json_option, print_facts, print_json, print_table
from relayforest.errors import listed

if TYPE_CHECKING:
    from relayforest.forest.forest import Forest
    from relayforest.tables.rules import ColumnRules
    from relayforest.tables.schema import Feature


@click.command()
@click.argument("model")
@json_option
def command(model: str, as_json: bool) -> None:
    """Show what MODEL predicts, the columns that it needs, how it was trained, and its diagnostics."""
    from relayforest.cli.diagnostics import diagnostics_summary, print_diagnostics, print_importances
    from relayforest.diagnostics.importances import importances
    from relayforest.forest.file import fingerprint, read_forest

    forest = read_forest(model)
    facts = outline(forest) | {"sections": list(forest.sections), "fingerprint": fingerprint(forest)}
    settings, columns = asdict(forest.settings), [_column(feature) for feature in forest.schema.features]
    shares = importances(forest)
    if as_json:
        named = dict(zip(forest.schema.names, shares.tolist(), strict=True))
        parts = {"settings": settings, "columns": columns, "rules": forest.rules or None, "importances": named}
        print_json(facts | parts | diagnostics_summary(forest))
        return
    print_facts(facts)
    changed = {name: str(value) for name, value in forest.settings.changes().items()}
    print_facts(changed, "Settings that differ from the default")
    values = [listed(one["levels"]) if "levels" in one else f"{one['bins']} bins" for one in columns]
    lines = [(one["name"], one["kind"], text) for one, text in zip(columns, values, strict=True)]
    print_table(("column", "kind", "values"), lines, "Columns")
    _print_rules(forest.rules)
    print_importances(forest, shares, "Importance")
    print_diagnostics(forest)


def outline(forest: "Forest") -> dict[str, Any]:
    """The facts that a command prints about a model that it made."""
    from relayforest.forest.forest import LOST_SITES
    from relayforest.privacy.accounting import BUDGET, BudgetRecord

    budget, lost = forest.section(BUDGET, BudgetRecord), forest.section(LOST_SITES, list[str])
    return {
        "label": forest.schema.label,
        "classes": list(forest.schema.classes),
        "sites": forest.n_sites,
        **({"sites_lost": lost} if lost else {}),
        "features": len(forest.schema.features),
        "trees": len(forest.trees),
        "leaves": int(forest.trees.sizes.sum()) + len(forest.trees),
        **({"budget": str(budget)} if budget else {}),
        **_calibration(forest),
    }


def _calibration(forest: "Forest") -> dict[str, Any]:
    if (calibration := forest.calibration) is None:
        return {}
    facts: dict[str, Any] = {"calibration_rows": calibration.rows}
    if calibration.threshold is not None:
        facts |= {"positive": forest.schema.classes[calibration.positive], "threshold": calibration.threshold}
    return facts


def _column(feature: "Feature") -> dict[str, Any]:
    values = {"levels": feature.levels} if feature.kind == "text" else {"bins": len(feature.edges) + 1}
    return {"name": feature.name, "kind": feature.kind, **values}


def _print_rules(rules: "ColumnRules") -> None:
    words = {name: rule.in_words() for name, rule in rules.columns.items() if rule.recodes or rule.levels or rule.range}
    if lines := [(name, one["allowed"], one["missing"], one["map"]) for name, one in words.items()]:
        print_table(("column", "allowed", "read as missing", "recoded"), lines, "The study's rules")
    if renames := [(site, *names) for site, own in rules.sites.items() for names in own.rename.items()]:
        print_table(("site", "its column", "read as"), renames, "The sites' own names")
    if codes := [
        (site, name, one.in_words()) for site, own in rules.sites.items() for name, one in own.columns.items()
    ]:
        print_table(("site", "column", "recoded first"), codes, "The sites' own codes and units")
