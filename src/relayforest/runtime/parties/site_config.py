"""What a site's command line offers: its rows, their columns and label, and its policy. No job can widen that."""

import hashlib
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from relayforest.cohort.people import one_row_each
from relayforest.data.absent import lacked
from relayforest.data.conventions import Trained, shown_by
from relayforest.data.names import match_names
from relayforest.data.options import ReadOptions
from relayforest.data.rows import Rows
from relayforest.data.table import Levels, Table, refuse_infinities
from relayforest.errors import DataError, Notice, Refusal, notice
from relayforest.files import content_hash
from relayforest.io.file import TableFile, open_table
from relayforest.outcomes.columns import OutcomeColumns, outcome_columns
from relayforest.privacy.account import Account
from relayforest.protocol.evaluation.subgroups import subgroup_names
from relayforest.protocol.jobs.job import Job
from relayforest.protocol.policy import Policy
from relayforest.protocol.site import Identity, Site
from relayforest.study.agreement import require_same
from relayforest.study.checks import require_stated_unit
from relayforest.study.study import NO_STUDY, Study
from relayforest.tables.files import SiteFiles
from relayforest.tables.training_files import Sites, read_sites
from relayforest.threads import ONE_THREAD, Workers

Kept = TypeVar("Kept")


class Offer(NamedTuple):
    rows: Rows  # to train on
    test_rows: Rows | None
    read: Sites  # the first file, as it was read


@dataclass(frozen=True)
class SiteConfig:
    """A file that has changed is read anew, so a fault in it can be put right while the site waits."""

    path: str | None  # None at a site that only scores
    policy: Policy
    reading: ReadOptions
    label: OutcomeColumns | str  # the outcome; a plain name is that of a column of classes
    columns: tuple[str, ...] = ()  # those on offer; empty for all that are not dropped
    test_path: str | None = None
    workers: Workers = ONE_THREAD
    study: Study = NO_STUDY  # the site's own copy
    id_column: str | None = None
    name: str = ""  # by which the study knows the site
    weight_column: str | None = None  # of the rows to train on
    _kept: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def site_for(self, name: str, job: Job, secret: bytes, account: Account, identity: Identity | None = None) -> Site:
        """The site as it serves this job, or a Refusal. How the rows are read never depends on the job's choices."""
        require_same(self.study, job.study)
        terms, policy = job.terms, job.policy_for(self.policy)
        job.check(policy, account, bool(self.test_path))
        self._require_outcome(outcome_columns(job.outcome))
        config = self._for_cohort() if terms.subject == "cohort" else self
        offer = config.read()
        if terms.has_epsilon or (terms.few_trips and terms.subject == "model"):
            require_stated_unit(offer.rows.labels, job.given.rules)
        if terms.has_epsilon:
            if self.reading.missing or self.reading.not_missing:
                notice("With epsilon, the model keeps --missing and --not-missing only if the study file states them.")
            config.require_declared(offer.rows)
        rows, test_rows = offer.rows, offer.test_rows
        if terms.subject == "cohort":
            rows, test_rows = one_row_each(offer.read.whole[self.name] if self.path else rows), None
        return Site(name, rows, policy, secret, self.workers, test_rows, account, terms, identity)

    def _for_cohort(self) -> "SiteConfig":
        return replace(self, study=self.study.for_cohort()) if self.study.by else self

    def read(self) -> Offer:
        return self._while_unchanged(self._offer)

    def _while_unchanged(self, make: Callable[[], Kept]) -> Kept:
        """Through a folder, each request brings its job again. Hashing the files is far quicker than reading them."""
        contents = [content_hash(path) for path in (self.path, self.test_path) if path]
        if self._kept.get("contents") != contents:
            self._kept.clear()
            self._kept["contents"] = contents
        if make.__name__ not in self._kept:
            self._kept[make.__name__] = make()
        return self._kept[make.__name__]

    def _offer(self) -> Offer:
        outcome, weights = outcome_columns(self.label), self.weight_column if self.path else None
        reading = self._reading([*outcome.names, *filter(None, [weights])])
        sites = self._read(self.first_path, reading, outcome, self.id_column, weights)
        rows = sites.parts[self.name]
        if not rows.features.names:
            raise DataError(f"{self.first_path} offers no column but the label. Check --columns and --drop.")
        test_rows = self.test_path and (self._read_test(self.test_path, rows.features) if self.path else rows)
        return Offer(rows if self.path else rows.take(np.arange(0)), test_rows or None, sites)

    def preview(self) -> Offer:
        """Reading the rows shows the operator any fault before a job comes."""
        offer = self.read()
        table = offer.rows.features
        refuse_infinities(table)
        own = self.study.rules.subgroup
        if stray := lacked(self.policy.subgroups or (), [*table.names, own or ""]):
            raise DataError(
                f"{table.source} offers no column {stray[0]!r}, which --subgroup names. Check its spelling. One that "
                "is no feature must be the study file's `subgroup`."
            )
        for rows in offer.rows if self.policy.validation else None, offer.test_rows:
            if own and rows:  # too many subgroups are an error now, and so never in a job
                subgroup_names([rows], own, self.policy.floor)
        if self.study.by and self.path:
            self._for_cohort().read().rows.features.find([self.study.by])
        return offer

    def _require_outcome(self, wanted: OutcomeColumns) -> None:
        own, names = outcome_columns(self.label), self._while_unchanged(self._outcome_names)
        if list(own.keys) != list(wanted.keys) or match_names(wanted.names, names) != list(range(len(names))):
            raise Refusal(f"The job's outcome is the {wanted}, and the site offers only the {own}.")

    def _outcome_names(self) -> list[str]:
        with self._open() as file:
            return list(map(file.find, outcome_columns(self.label).names))

    def _fingerprint_as_declared(self) -> bytes:
        with warnings.catch_warnings(action="ignore", category=Notice):
            return fingerprint(replace(self, reading=replace(self.reading, declared=True)).read().rows)

    def require_declared(self, rows: Rows) -> None:
        """The guarantee of a job with `epsilon` needs each row to be read without regard to the other rows."""
        if self.policy.budget is None and self._while_unchanged(self._fingerprint_as_declared) != fingerprint(rows):
            raise DataError(
                "The job has epsilon, and this table is read right only if its cells settle how. Start the site with "
                "--epsilon, and look at what --check then says."
            )

    def without_paths(self, text: str) -> str:
        """An error's text as it may leave the site."""
        names = {self.path: "the site's table", self.test_path: "the site's test table"}
        for path in sorted(filter(None, names), key=len, reverse=True):
            text = re.sub(rf"(?<![\w/]){re.escape(path)}(?![\w/])", names[path], text)
        return text[:1].upper() + text[1:]

    @property
    def first_path(self) -> str:
        return self.path or str(self.test_path)

    def _open(self, path: str | None = None) -> AbstractContextManager[TableFile]:
        return open_table(path or self.first_path, self._named(self.reading))

    def _named(self, reading: ReadOptions) -> ReadOptions:
        return self.study.rules.reading(reading, self.name)

    def _read(
        self,
        path: str,
        reading: ReadOptions,
        outcome: OutcomeColumns,
        id_column: str | None = None,
        weights: str | None = None,
    ) -> Sites:
        """The rows under the study's rules."""
        study = replace(self.study if self.study.rules.label else self.study.completed(outcome), id=id_column)
        return read_sites(SiteFiles([path], outcome, weight_column=weights, reading=reading).under(study), [self.name])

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

    def _read_test(self, path: str, trained: Table) -> Rows:
        """The same columns, read as the same kinds; but one that was empty may hold anything."""
        outcome = outcome_columns(self.label)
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
        return self._read(path, reading, outcome).parts[self.name]


def fingerprint(rows: Rows) -> bytes:
    """Of the rows as they were read, so that it changes with the options for reading too."""
    found = hashlib.sha256(repr(rows.features.names).encode())
    for column in [
        *rows.labels.columns(),
        *filter(None, [rows.ids]),
        *(rows.features[name] for name in rows.features.names),
    ]:
        found.update(repr(column.names if isinstance(column, Levels) else column.kind).encode())
        found.update(np.ascontiguousarray(column.codes if isinstance(column, Levels) else column.values).data)
    found.update(b"" if rows.weights is None else rows.weights.tobytes())
    return found.digest()
