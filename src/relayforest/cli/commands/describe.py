"""`relayforest describe`: what a model file holds."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.equation import print_equation, print_estimates
from relayforest.cli.output import json_option, print_facts, print_json, print_sentences, print_table
from relayforest.cli.scoring import positive_option, read_model
from relayforest.digits import significant
from relayforest.errors import SettingsError, listed

if TYPE_CHECKING:
    from relayforest.data.schema import Feature
    from relayforest.forest.forest import Forest
    from relayforest.forest.linear import Coefficient
    from relayforest.study.rules import ColumnRules


_LONGEST_NAME = 200  # where a table would repeat it, or be padded to it


@click.command()
@click.argument("model")
@click.option(
    "--coefficients",
    is_flag=True,
    help="List the regression's coefficients. With a formula: their intervals, and the whole equation.",
)
@positive_option
@json_option
def command(model: str, coefficients: bool, positive: str | None, as_json: bool) -> None:
    """Show what MODEL predicts, how it was trained, the columns that it needs, and which of them matter."""
    from relayforest.cli.diagnostics import diagnostics_summary, print_diagnostics, print_importances
    from relayforest.diagnostics.importances import importance_basis, importances
    from relayforest.forest.file import fingerprint
    from relayforest.report.equation import WrittenEquation

    forest = read_model(model, positive)
    if coefficients and not forest.has_fitted_votes:
        raise SettingsError(f"{model} has counted votes, and so no regression. Leave out --coefficients.")
    facts = outline(forest) | {"sections": list(forest.sections), "fingerprint": fingerprint(forest)}
    columns, shares = [_column(feature) for feature in forest.schema.features], importances(forest)
    terms: list[Coefficient] = [type(one)(*map(_short, one)) for one in forest.coefficients] if coefficients else []
    equation = WrittenEquation.of(forest)
    if as_json:
        facts |= {"training": _training(forest), "settings": asdict(forest.settings), "columns": columns}
        facts |= {"rules": forest.rules or None, "importances": dict(zip(forest.schema.names, shares, strict=True))}
        facts |= {"importance_basis": importance_basis(forest)}
        facts |= {"coefficients": [one._asdict() for one in terms]} if coefficients else {}
        facts |= {"equation": equation.summary()} if coefficients and equation else {}
        print_json(facts | diagnostics_summary(forest))
        return
    print_facts(facts)
    _print_training(forest)
    changed = {name: str(value) for name, value in forest.settings.changes().items()}
    changed.pop("positive", None)  # it stands above, and may have been changed since training
    changed.pop("formula", None)
    if forest.record and forest.is_private:
        changed.pop("random_state", None)  # it was drawn, and the noise does not follow it
    if changed:
        print_facts(changed, "Settings that differ from the default")
    values = [listed(one["levels"]) if "levels" in one else f"{one['bins']} bins" for one in columns]
    lines = [(_short(one["name"]), one["kind"], _short(text)) for one, text in zip(columns, values, strict=True)]
    print_table(("column", "kind", "values"), lines, "Columns")
    _print_rules(forest.rules)
    print_importances(forest, shares, "Importance")
    click.echo(importance_basis(forest))
    if coefficients and equation:
        print_estimates(equation)
        print_equation(equation)
    elif coefficients:
        _print_coefficients(forest, terms)
    print_diagnostics(forest)


def outline(forest: "Forest") -> dict[str, Any]:
    """The facts that a command prints about a model that it made."""
    from relayforest.forest.forest import LOST_SITES

    schema, calibration, positive = forest.schema, forest.calibration, forest.positive
    facts = {
        **forest.outcome_columns.keys,
        "unit": forest.outcome.unit or None,
        **({forest.kind.categories: list(schema.classes)} if forest.kind.categories else {}),
        "positive": None if positive is None else schema.classes[positive],
        "sites": forest.n_sites,
        "sites_lost": forest.section(LOST_SITES, list[str]) or None,
        "features": len(schema.features),
        "formula": forest.settings.formula,
        "trees": forest.n_trees,
        "leaves": int(forest.trees.sizes.sum()) + forest.n_trees or None,
        **_protection(forest),
        "outside_the_budget": _uncovered(forest),
        "calibration_rows": calibration and calibration.rows,
        "threshold": calibration and calibration.threshold and forest.threshold,
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def _protection(forest: "Forest") -> dict[str, str]:
    from relayforest.privacy.accounting import BUDGET, BudgetRecord

    if (record := forest.record) is None:
        budget = forest.section(BUDGET, BudgetRecord)
        return {"mode": "differentially private", "budget": str(budget)} if budget else {"mode": "exact"}
    if record.exact:
        return {"mode": "exact"}
    size = f"epsilon {record.epsilon or 0:g}, delta {record.delta or 0:g}"
    if record.seeded_trial:
        return {"mode": "seeded trial, without the privacy guarantee", "noise": f"as for {size}"}
    runs = f", in each of {record.runs} runs" * (record.runs > 1)
    return {"mode": "differentially private", "budget": size + runs}


def _uncovered(forest: "Forest") -> str | None:
    if not forest.is_private:
        return None
    from relayforest.report.guarantee import exact_results

    return "; ".join(exact_results(forest)) or None


def _training(forest: "Forest") -> dict[str, Any] | None:
    import msgspec

    if (record := forest.record) is None:
        return None
    return {name: value for name, value in msgspec.structs.asdict(record).items() if name != "importances"}


def _print_training(forest: "Forest") -> None:
    if (record := forest.record) is None:
        return
    real = "separate parties, " + ("under masks" if record.masked else "without masks")
    facts: dict[str, Any] = {"sites": "simulated on one machine" if record.simulated else real}
    facts |= {"rows" if record.exact else "people (with noise)": record.rows, "floor": record.floor}
    facts["votes"] = record.vote
    if forest.has_fitted_votes and forest.n_trees:
        facts["set aside"] = f"{record.set_aside:.1%} of the people"
        facts["rounds of votes"] = f"{record.rounds}, of which about {significant(record.rounds_kept, 2)} are kept"
    if stages := record.stages:
        facts["stages kept"] = (
            f"{stages.terms:,} terms, {stages.curves:,} curves, {stages.site_splits:,} splits by sites, "
            f"{stages.blind_splits:,} blind splits"
        )
        facts["beats a constant"] = "yes" if stages.beats_constant else "not shown"
    paid, by_floor = "declared or paid for", "declared, or named by the floor without noise"
    if not record.exact and forest.schema.classes:
        facts[str(forest.kind.categories)] = paid if record.names_paid else by_floor
    if not record.exact and forest.schema.is_text.any():
        facts["levels"] = paid if record.names_paid or record.levels_paid else by_floor
    print_facts(facts, "Training")


def _print_coefficients(forest: "Forest", terms: list["Coefficient"]) -> None:
    from relayforest.report.equation import WITHOUT_FORMULA

    scale = forest.kind.coefficients
    lines: list[tuple[Any, ...]] = [
        (one.feature, one.level or "", one.reference or "", one.output or "", _legible(one.estimate)) for one in terms
    ]
    of = forest.kind.category or ""
    header: tuple[str, ...] = "feature", "level", "against", of, "estimate"
    if not any(one.output for one in terms):
        header, lines = header[:3] + header[4:], [line[:3] + line[4:] for line in lines]
    if forest.positive is not None:
        scale += f" of {forest.schema.classes[forest.positive]!r}"
    print_table(header, lines, f"The regression's {scale}")
    print_sentences([WITHOUT_FORMULA])


def _legible(value: float) -> float | str:
    """The slope of a column in small units, such as an income, would be rounded to 0."""
    return significant(value, 3) if 0 < abs(value) < 1e-3 else value


def _short(value: Any) -> Any:
    return value[:_LONGEST_NAME] + "..." if isinstance(value, str) and len(value) > _LONGEST_NAME else value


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
