"""A site: holds rows, and answers the requests that its owner allows. No I/O."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from relayforest.data.names import match_names
from relayforest.data.people import person_draws, person_numbers
from relayforest.data.rows import Rows
from relayforest.data.schema import Schema
from relayforest.data.table import Levels
from relayforest.errors import ProtocolError, Refusal, RelayForestError
from relayforest.privacy.account import Account
from relayforest.privacy.allowance import Allowance
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.visits import Visits
from relayforest.study.folds import ByTraining, Fold, HeldOut, SiteGroup, ValidationScheme, sites_in
from relayforest.threads import ONE_THREAD, Workers

Kept = TypeVar("Kept")


class Servable(Protocol):
    def serve(self, site: "Site") -> Any: ...


class Identity(Protocol):
    """A real site's signature, by the key in its kit, and its check of other sites' signatures."""

    def sign(self, message: bytes) -> bytes: ...

    def signing_site(self, name: str, message: bytes, signature: bytes) -> bytes:
        """The public key in the kit of this site. Raises ValueError unless it is a site, and signed the message."""

    def kit_keys(self, certificates: Mapping[str, bytes]) -> tuple[bytes, dict[str, bytes]]:
        """The private mask key in the site's kit, and the public ones that these certificates vouch for."""


class InPool(NamedTuple):
    """Where a simulated site's rows are among those of the pooled site, which bins and scores them for all."""

    site: Callable[[], "Site | None"]  # a weak reference
    rows: slice
    lock: AbstractContextManager  # sites answer in parallel


def secret_from(seed: int) -> bytes:
    """For an exact job: the secret of a simulated site, and of a real one that is to give the simulated model."""
    return hashlib.sha256(f"site {seed}".encode()).digest()


class Site:
    """Its answers depend on its rows, secret and account, and the request alone; all else that it keeps is a cache."""

    def __init__(
        self,
        name: str,
        rows: Rows,
        policy: Policy,
        secret: bytes,
        workers: Workers = ONE_THREAD,
        test_rows: Rows | None = None,
        account: Account | None = None,
        terms: JobTerms | None = None,
        identity: Identity | None = None,
    ) -> None:
        self.name, self.rows, self.policy, self.secret, self.workers = name, rows, policy, secret, workers
        self.test_rows, self.account, self.identity = test_rows, account or Account(), identity
        self.terms = terms or JobTerms()
        self.held_out: HeldOut = None  # in validation: the fold or sites that this training leaves out
        self._kept: dict[str, tuple[object, Sequence[object], Any]] = {}
        # A simulation trains one fold after the other, and real sites train them side by side.
        self._rests = ByTraining[Site](1) if self.terms.simulated else ByTraining[Site]()
        self.in_pool: InPool | None = None

    def answer(self, request: Servable) -> Any:
        try:
            return request.serve(self)
        except ValueError as error:
            if self.terms.simulated or isinstance(error, RelayForestError):
                raise
            raise ProtocolError("The request does not fit the site's outcome, or its own earlier ones.") from error

    @property
    def members(self) -> Sequence["Site"]:
        """The sites whose rows it has."""
        return [self]

    def kept(self, name: str, sources: Sequence[object], make: Callable[[], Kept]) -> Kept:
        """The result of `make`, cached under `name` while the `sources` are the same objects, or equal bytes."""
        key = [source if isinstance(source, bytes) else id(source) for source in sources]
        if name not in self._kept or self._kept[name][0] != key:
            self._kept.pop(name, None)  # frees the old one first
            self._kept[name] = key, sources, make()  # holding the sources keeps their ids from being reused
        return self._kept[name][2]

    def rows_for(self, schema: Schema) -> Rows:
        """At a real site, a column of another type than the schema's is empty: an error would reveal data."""
        table = self.rows.features
        if self.terms.simulated:
            return self.rows
        names = table.names
        places = zip(schema.features, match_names(schema.names, names), strict=True)
        unfit = [names[at] for one, at in places if at >= 0 and one.kind not in ("text", table.stored[names[at]].kind)]
        return self.rows._replace(features=table.without(*unfit).with_columns(schema.names))

    def visits(self, batch: Batch) -> Visits:
        """The rows, made ready for this batch's schema and plan."""
        schema, plan = batch.schema, batch.plan
        return self.kept(
            "visits",
            (schema, plan),
            lambda: Visits.of_classes(self.rows_for(schema), schema, plan, self.name, self.secret, self.workers),
        )

    @property
    def random(self) -> np.random.Generator:
        """For noise, and for the exponential mechanism."""
        return self.account.random

    @cached_property
    def allowance(self) -> Allowance:
        unspent = Allowance(self.terms.rho_without(self.held_out), person_numbers(self.rows))
        return self.account.restored(repr(self.held_out), unspent)

    @cached_property
    def row_factors(self) -> np.ndarray:
        """Each row's weight in a sum. Under noise, the weights of a person's rows add up to at most 1."""
        weights = self.rows.weights
        if self.terms.budget is None:
            return np.ones(self.rows.features.n_rows) if weights is None else weights
        people = self.allowance.people
        return (1 if weights is None else weights / self.largest_weight) / np.bincount(people)[people]

    @cached_property
    def largest_weight(self) -> float:
        """It is declared, or assumed public. A fold uses that of all rows, or more people could change it."""
        weights = self.rows.weights
        return self.rows.largest_weight or (1.0 if weights is None else float(weights.max(initial=0)))

    def naming_floor(self, asked: int) -> int:
        """The floor for names. With noise a real site uses its own, since asking for the names at one floor after
        another would reveal exact counts.
        """
        return asked if self.terms.simulated or not self.policy.objection("exact", self.terms) else self.policy.floor

    def draws(self, purpose: str) -> np.ndarray:
        """A secret uniform random number for each row, which a person's rows share."""
        return self.kept(f"draws for {purpose}", (), lambda: person_draws(self.rows, purpose, self.name, self.secret))

    def folds(self, n_folds: int) -> np.ndarray:
        """Each row's fold. An exact job stratifies by class; with noise, no row's fold may depend on another row."""
        self.policy.require_validation(ValidationScheme(n_folds))
        draws, labels = self.draws("folds"), self.rows.labels
        if self.terms.budget is not None or self.rows.ids is not None:
            return (draws * n_folds).astype(np.int64)
        folds = np.empty(len(draws), np.int64)
        folds[np.lexsort((draws, labels.codes) if isinstance(labels, Levels) else (draws,))] = np.arange(len(draws))
        return folds % n_folds

    def without(self, held_out: HeldOut) -> "Site":
        """The site as it takes part in one of validation's trainings, each of which has allowances of its own."""
        return self if held_out is None else self._rests.get(held_out, lambda: self._rest(held_out))

    def _rest(self, held_out: Fold | SiteGroup) -> "Site":
        self._require_part_of_job(held_out)
        if self.terms.simulated:
            self._kept = {}  # frees the bins of the training before
        rows = self.rows
        if isinstance(held_out, Fold):
            rows = rows.take(np.flatnonzero(self.folds(held_out.n_folds) != held_out.index))
        rest = Site(
            self.name, rows, self.policy, self.secret, self.workers, None, self.account, self.terms, self.identity
        )
        rest.held_out, rest.largest_weight = held_out, self.largest_weight
        return rest

    def _require_part_of_job(self, held_out: Fold | SiteGroup) -> None:
        n_folds = held_out.n_folds if isinstance(held_out, Fold) else None
        self.policy.require_validation(ValidationScheme(n_folds))
        if held_out not in self.terms.folds or self.name in sites_in(held_out):
            raise Refusal(f"The job has no training without such a {'fold' if n_folds else 'site'}.")
