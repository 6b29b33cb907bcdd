"""What a site's command line offers: its rows, their columns and label, and its policy. No job can widen that."""

import hashlib
import re
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from relayforest.errors import DataError, Notice, Refusal
from relayforest.io.file import TableFile, open_table
from relayforest.privacy.account import Account
from relayforest.protocol.jobs.job import Job, check_job
from relayforest.protocol.policy import Policy
from relayforest.protocol.site import Identity, Site
from relayforest.protocol.study import NO_STUDY, Study
from relayforest.protocol.study_terms import require_same
from relayforest.runtime.parties.chosen_outcome import with_outcome
from relayforest.runtime.site_files import people_in, read_sites, weights_in
from relayforest.tables.conventions import Trained, shown_by
from relayforest.tables.labels import columns_of
from relayforest.tables.names import match_names
from relayforest.tables.options import ReadOptions
from relayforest.tables.outcome_columns import OutcomeColumns, outcome_columns
from relayforest.tables.reader import read_tables
from relayforest.tables.roles import SiteFiles
from relayforest.tables.rows import Rows, by_site
from relayforest.tables.table import Levels, Numbers, Table
from relayforest.threads import ONE_THREAD, Workers


@dataclass(frozen=True)
class SiteConfig:
    """Files are read anew for each job, so a fault in one can be put right while the site waits."""

    path: str | None  # None at a site that only scores
    policy: Policy
    reading: ReadOptions
    label: OutcomeColumns | str | None = None  # the outcome; None lets the job choose among the columns on offer
    columns: tuple[str, ...] = ()  # those on offer; empty for all that are not dropped
    test_path: str | None = None
    workers: Workers = ONE_THREAD
    study: Study = NO_STUDY  # the site's own copy
    id_column: str | None = None
    name: str = ""  # by which the study knows the site
    weight_column: str | None = None  # of the rows to train on

    def site_for(self, name: str, job: Job, secret: bytes, account: Account, identity: Identity | None = None) -> Site:
        require_same(self.study, job.study)
        check_job(job, self.policy, account)
        own = outcome_columns(self.label) or self.study.rules.outcome
        with self._open() as file:
            outcome = self._agreed_outcome(file, own, outcome_columns(job.outcome))
            id_column = self._agreed(file, "column of IDs", self.id_column, job.id_column) if job.id_column else None
            if job.subgroup and (self.test_path or job.design):
                self._agreed(file, "subgroup", None, job.subgroup)
        config = replace(self, reading=replace(self.reading, declared=True)) if job.terms.pays_for_names else self
        if job.terms.pays_for_names and (self.reading.missing or self.reading.not_missing):
            text = "With epsilon, the model keeps --missing and --not-missing only if the study file states them."
            warnings.warn(text, Notice, stacklevel=2)
        is_trusted = self.policy.objection("exact", job.terms) is None or self.path is None  # with the rows
        if id_column and not self.id_column and (is_trusted or config._may_name_people(id_column)):
            config = replace(config, id_column=id_column)
        rows, test_rows = config.read(outcome) if is_trusted or own else config._read_for_chosen(outcome)
        return Site(name, rows, self.policy_for_job(), secret, self.workers, test_rows, account, job.terms, identity)

    def _may_name_people(self, id_column: str) -> bool:
        """A job's column of IDs must neither split the people whom the site knows of, nor join strangers."""
        rows = self.preview()
        if id_column in rows.features.names:
            raise Refusal(f"The job's column of IDs is {id_column!r}. The site must name that too, with --id.")
        return rows.ids is None

    def policy_for_job(self) -> Policy:
        return replace(self.policy, rare_classes=bool(self.label or self.study.rules.label))

    def read(self, outcome: OutcomeColumns | str) -> tuple[Rows, Rows | None]:
        """The rows to train on, and those to test on."""
        outcome = outcome_columns(outcome)
        weights = self.weight_column if self.path else None
        reading = self._reading([*outcome.names, *filter(None, [weights])])
        rows, outcome = self._read(self._first_path, reading, outcome, self.id_column, weights)
        if not rows.features.names:
            raise DataError(f"{self._first_path} offers no column but the label. Check --columns and --drop.")
        if self.test_path is None:
            return rows, None
        test_rows = self._read_test(self.test_path, rows.features, outcome) if self.path else rows
        return (rows if self.path else rows.take(np.arange(0))), test_rows

    def preview(self) -> Rows:
        """The rows on offer. Reading them shows the operator any fault before a job comes."""
        rows, test_rows = (self._offered_rows(), None) if self.label is None else self.read(self.label)
        table = rows.features
        for name in table.names:
            if isinstance(column := table[name], Numbers) and np.isinf(column.values).any():
                raise DataError(
                    f"Column {name!r} of {table.source} contains infinity. Replace it by a number, or leave those "
                    "cells empty."
                )
        return test_rows if self.path is None and test_rows else rows

    def _offered_rows(self) -> Rows:
        """As no job can change them: with all columns, and one nameless class."""
        ids, weighting = [*filter(None, [self.id_column])], [*filter(None, [self.path and self.weight_column])]
        reading = self._named(self._reading([*ids, *weighting]))
        table, file = read_tables([self._first_path], replace(reading, numeric=(*reading.numeric, *weighting)), ids)[0]
        ids, weighting = (list(map(file.find, names)) for names in (ids, weighting))
        rows = Rows(table.without(*ids, *weighting), Levels(np.zeros(table.n_rows, np.int32), ("",)))
        rows = rows._replace(ids=table[ids[0]].as_levels() if ids else people_in(file, weighting))
        return by_site(rows, None, weights_in(table, weighting[0]) if weighting else None)["all"]

    def _read_for_chosen(self, outcome: OutcomeColumns) -> tuple[Rows, Rows | None]:
        if self.study.rules.columns or self.study.rules.sites:
            raise Refusal("The study has rules for columns and names no outcome. Start the site with --label.")
        rows = with_outcome(self._offered_rows(), outcome)
        return rows, self._read_test(self.test_path, rows.features, outcome) if self.test_path else None

    def without_paths(self, text: str) -> str:
        """An error's text as it may leave the site."""
        names = {self.path: "the site's table", self.test_path: "the site's test table"}
        for path in sorted(filter(None, names), key=len, reverse=True):
            text = re.sub(rf"(?<![\w/]){re.escape(path)}(?![\w/])", names[path], text)
        return text[:1].upper() + text[1:]

    @property
    def _first_path(self) -> str:
        return self.path or str(self.test_path)

    def _open(self, path: str | None = None) -> AbstractContextManager[TableFile]:
        return open_table(path or self._first_path, self._named(self.reading))

    def _named(self, reading: ReadOptions) -> ReadOptions:
        return self.study.rules.reading(reading, self.name)

    def _read(
        self,
        path: str,
        reading: ReadOptions,
        outcome: OutcomeColumns,
        id_column: str | None = None,
        weights: str | None = None,
    ) -> tuple[Rows, OutcomeColumns]:
        """The rows under the study's rules, and the file's names for their outcome."""
        study = replace(self.study if self.study.rules.label else self.study.completed(outcome), id=id_column)
        sites = read_sites(study.files(SiteFiles([path], outcome, weight_column=weights, reading=reading)), [self.name])
        return sites.parts[self.name], sites.outcome

    def _agreed_outcome(self, file: TableFile, own: OutcomeColumns | None, wanted: OutcomeColumns) -> OutcomeColumns:
        if own and own.keys.keys() != wanted.keys.keys():
            raise Refusal(f"The job's outcome is the {wanted}, and the site offers only the {own}.")
        label, *event = (
            self._agreed(file, key, own.keys[key] if own else None, name) for key, name in wanted.keys.items()
        )
        return OutcomeColumns(label, wanted.kind, *event)

    def _agreed(self, file: TableFile, role: str, own: str | None, wanted: str) -> str:
        own = own and file.find(own)
        offered = [own] if own else self._offered(file)
        if (position := match_names([wanted], offered)[0]) < 0:
            raise Refusal(
                f"The job's {role} is {wanted!r}, and the site offers "
                + (f"only {own!r}." if own else "no column of that name.")
            )
        return offered[position]

    def _offered(self, file: TableFile) -> list[str]:
        dropped = set(
            map(file.find, filter(None, [*self.reading.drop, self.id_column, self.path and self.weight_column]))
        )
        dropped |= set(file.find_all(self._named(self.reading).drop))
        if (features := self.study.rules.features) is not None:
            dropped |= set(file.names) - set(file.find_all(features))
        return [name for name in (map(file.find, self.columns) if self.columns else file.names) if name not in dropped]

    def _reading(self, outcome: Sequence[str] = ()) -> ReadOptions:
        """Columns that are not on offer are not even parsed."""
        with self._open() as file:
            kept = {*self._offered(file), *map(file.find, outcome)}
            drop = tuple(name for name in file.names if name not in kept)
        return replace(self.reading, drop=drop, declared=self.reading.declared or self.policy.budget is not None)

    def _read_test(self, path: str, trained: Table, outcome: OutcomeColumns) -> Rows:
        """The same columns, read as the same kinds; but one that was empty may hold anything."""
        kinds = {name: trained[name].kind for name in trained.names if not trained[name].missing().all()}
        levels = {name.casefold(): one.names for name, one in trained.stored.items() if isinstance(one, Levels)}
        with self._open(path) as file:
            kept = {*file.find_all(trained.names), *map(file.find, [*kinds, *outcome.names])}
            reading = replace(
                self.reading,
                drop=tuple(name for name in file.names if name not in kept),
                categorical=(
                    *(name for name in kinds if kinds[name] == "text"),
                    *file.find_all(self.reading.categorical),
                ),
                numeric=tuple(name for name in kinds if kinds[name] == "number"),
                trained=Trained(shown_by(trained.conventions, 1, trained.names), levels),
            )
        return self._read(path, reading, outcome)[0]


def fingerprint(rows: Rows) -> bytes:
    """Of the rows as they were read, so that it changes with the options for reading too."""
    found = hashlib.sha256(repr(rows.features.names).encode())
    for column in [
        *columns_of(rows.labels),
        *filter(None, [rows.ids]),
        *(rows.features[name] for name in rows.features.names),
    ]:
        found.update(repr(column.names if isinstance(column, Levels) else column.kind).encode())
        found.update(np.ascontiguousarray(column.codes if isinstance(column, Levels) else column.values).data)
    found.update(b"" if rows.weights is None else rows.weights.tobytes())
    return found.digest()
