"""From labelled files to the rows on which a saved model is scored."""

from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from relayforest.data.absent import lacked
from relayforest.data.rows import Rows, check_site_count
from relayforest.data.table import Kind
from relayforest.errors import DataError, SettingsError, notice
from relayforest.forest.forest import Forest
from relayforest.forest.reading import kinds_to_read, options_to_read, refuse_other_units
from relayforest.io.file import TableFile, open_table
from relayforest.outcomes.columns import OutcomeColumns, outcome_columns
from relayforest.study.checks import with_outcomes
from relayforest.study.rules import ColumnRules
from relayforest.study.scoring_columns import scoring_by
from relayforest.tables.files import SiteFiles
from relayforest.tables.training_files import FileRows, file_rows, site_names, sites_of


class TestRows(NamedTuple):
    parts: dict[str, Rows]  # by site
    subgroup: str | None  # the names of the columns that were asked for
    against: str | None


def read_test_files(
    forest: Forest, files: SiteFiles, subgroup: str | None = None, against: str | None = None
) -> TestRows:
    """With no outcome given, the model's."""
    check_site_count(len(files.paths))
    tables, rules = {}, structs.replace(forest.rules, features=tuple(forest.schema.names))
    for name, path in zip(site_names(files.paths), files.paths, strict=True):
        site = None if files.site_column and not files.site else forest.rules.site_of(path, files.site)
        with open_table(path, options_to_read(forest, files.reading, site)) as file:
            own = scoring_by(rules, against and file.find(against), subgroup and file.find(subgroup))
            tables[name] = _read(file, forest, files, site, structs.replace(own, features=forest.rules.features))
            subgroup, against = own.subgroup, own.against  # a position is that in the first file
    return TestRows(with_outcomes(sites_of(tables)), subgroup, against)


def _read(file: TableFile, forest: Forest, files: SiteFiles, site: str | None, scoring: ColumnRules) -> FileRows:
    """`scoring` are the model's rules, with the columns that the metrics need."""
    rules, trained, unused = forest.rules, forest.outcome_columns, lacked(file.names, forest.schema.names)
    groupings = [file.find(name) for name in (files.site_column, files.id_column, *scoring.scoring_names) if name]
    outcome = _outcome(file, forest, files, [name for name in unused if name not in groupings])
    # Where the features go by position, the outcome must not count among them.
    by_name = set(lacked(forest.schema.names, file.names)) <= set(rules.optional) and outcome.label in unused
    amounts: dict[str, Kind] = {
        name: role.type for name, role in outcome.roles.items() if by_name and role.type != "text"
    }
    score = scoring.against and file.find(scoring.against)
    if score in outcome.names:
        raise SettingsError(f"--against names the outcome, {score!r}. Name the column of an existing score.")
    if score and score in unused and by_name and groupings.count(score) == 1:
        groupings.remove(score)
        amounts[score] = "number"
    kinds = rules.kinds_to_read(kinds_to_read(forest) | amounts, file.names, site or bool(files.site_column))
    texts = [*(name for name in outcome.names if name not in amounts), *(name for name in groupings if name in unused)]
    table = file.read(texts, kinds)
    if table.n_rows == 0:
        raise DataError(f"{file.source} has no rows to score.")
    known = trained.last if outcome.censored == trained.censored else None
    found = file_rows(table, file, files, outcome, _rules_for(outcome, forest, scoring), site, known)
    forest.kind.reader.check_rows(found.rows, found.sites, vouched=table.names)
    labels = forest.outcome.in_own_unit(found.rows.labels, f"Column {outcome.label!r} of {file.source}")
    # A feature may have another role too, such as naming the sites.
    features = rules.apply(replace(found.rows.features, stored={**table.stored, **found.rows.features.stored}))
    refuse_other_units(forest, features)
    return found._replace(rows=found.rows._replace(features=features, labels=labels))


def _outcome(file: TableFile, forest: Forest, files: SiteFiles, unused: list[str]) -> OutcomeColumns:
    """Under the file's names. A model that was fitted to an array does not know them."""
    trained = forest.outcome_columns
    outcome, option = outcome_columns(files.outcome) or trained, next(iter(trained.keys))
    if outcome.kind != trained.kind:
        raise SettingsError(f"The model was trained with --{option}. Give that, or no option for the outcome.")
    if outcome is not trained or not (lacking := lacked(outcome.names, file.names)):
        return outcome.renamed(file.find)
    if len(unused) == len(outcome.names) == 1 and len(file.names) > len(forest.schema.names):
        notice(f"{file.source} has no column {outcome.label!r}, so its column {unused[0]!r} is taken as the {option}.")
        return replace(outcome, label=unused[0])
    options = " and ".join(f"--{key}" for key in trained.keys)
    raise DataError(f"{file.source} has no column {lacking[0]!r}. Name the true outcome with {options}.")


def _rules_for(outcome: OutcomeColumns, forest: Forest, rules: ColumnRules) -> ColumnRules:
    """A map that turns a model's `CNSR` round is not for a column with an ordinary name."""
    trained = forest.outcome_columns
    if (
        (codes := trained.roles[trained.last].codes)
        and codes.objection(trained.last, ["0"])
        and not codes.objection(outcome.last, ["0"])
    ):
        return structs.replace(
            rules, columns={name: rule for name, rule in rules.columns.items() if name != trained.last}
        )
    return rules
