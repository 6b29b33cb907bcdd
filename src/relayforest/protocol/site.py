"""A site: holds rows, and answers the requests that its owner allows. No I/O."""

import copy
import hashlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from relayforest.errors import ProtocolError, Refusal
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget
from relayforest.protocol.folds import MAX_FOLDS, Design, Fold, fold_numbers
from relayforest.protocol.messages import LEAST_SITES, Request, Sum
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.visits import Visits
from relayforest.settings import DEFAULT_FLOOR
from relayforest.tables.rows import Rows
from relayforest.threads import ONE_THREAD, Workers


@dataclass(frozen=True)
class Policy:
    """What a site's owner allows."""

    floor: int = DEFAULT_FLOOR
    scores_by_site: bool = False  # its totals of scores may be shown by themselves
    unmasked: bool = True  # its own counts may become known: without masks, or from a total over too few sites
    pooled: bool = False  # counts of single rows may go into a masked total
    budget: Budget | None = None  # it takes only private jobs, up to this much in all
    rare_classes: bool = False  # its owner chose the label, so a class is named however few rows have it
    own_process: bool = False  # the rows' owner is the coordinator too
    out_of_bag: bool = False  # it gives totals of scores on its training rows
    validation: Design | Literal["any"] | None = None  # the one in which it takes part

    def require_cover(self, n_sites: int) -> None:
        if n_sites < LEAST_SITES and not self.unmasked:
            raise Refusal(
                f"The site gives counts only under masks, in a total over {LEAST_SITES} or more sites, and this job "
                "would show its own. It can consent with --allow-unmasked."
            )

    def require_vote(self, vote: str) -> None:
        if vote == "pooled" and not self.pooled:
            raise Refusal(
                "The vote 'pooled' counts single rows. Choose another, or ask the site to consent with --allow-pooled."
            )

    def require_no_budget(self) -> None:
        if self.budget:
            raise Refusal("The site takes only jobs with a privacy budget. Give the job --epsilon.")

    def require_validation(self, design: Design) -> None:
        if self.validation not in (design, "any"):
            raise Refusal(
                f"The job validates by {design}, which lets totals be subtracted from each other, and the site has not "
                f"agreed to that. It can, with --allow-validation {design} or in its study file."
            )


OWN_PROCESS = Policy(
    floor=0, scores_by_site=True, out_of_bag=True, validation="any", pooled=True, rare_classes=True, own_process=True
)


def secret_from(seed: int) -> bytes:
    """The secret of a simulated site, and of a real one that is to give the simulated model."""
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
    ) -> None:
        self.name, self.rows, self.policy, self.secret, self.workers = name, rows, policy, secret, workers
        self.test_rows, self.account = test_rows, account or Account()
        self._visits: Visits | None = None
        self._in_fold: tuple[Fold, Site] | None = None

    def answer(self, request: Request) -> Any:
        if not request.is_private():
            self._check_unpaid(request)
        elif request.fold is not None:  # a row's fold depends on the other rows
            raise Refusal("A privacy budget does not cover validation.")
        if isinstance(request, Sum):
            request.check_cover(self, 1)
        return request.answer(self if request.fold is None else self._without(request.fold))

    def _check_unpaid(self, request: Request) -> None:
        if budget := self.account.job_budget:
            raise Refusal(f"The job's budget of {budget} does not cover its request {type(request).__name__}.")
        self.policy.require_no_budget()
        if request.least_floor() < self.policy.floor:
            raise Refusal(
                f"Site {self.name!r} describes no fewer than {self.policy.floor} rows at a time, and the job asks "
                f"for {request.least_floor()}. Raise the job's floor, or ask the site to lower its own."
            )

    def folds(self, n_folds: int) -> np.ndarray:
        """Each row's fold."""
        self.policy.require_validation(Design(n_folds))
        return fold_numbers(self.rows, n_folds, self.secret)

    def _without(self, fold: Fold) -> "Site":
        if self._in_fold is None or self._in_fold[0] != fold:
            if not 0 <= fold.index < fold.n_folds <= MAX_FOLDS:
                raise ProtocolError("The coordinator asks for a fold that is out of range.")
            self._visits = self._in_fold = None  # frees the old bins first
            rest = copy.copy(self)
            rest.rows = self.rows.take(np.flatnonzero(self.folds(fold.n_folds) != fold.index))
            self._in_fold = fold, rest
        return self._in_fold[1]

    def visits(self, batch: Batch) -> Visits:
        """The rows, made ready for this batch's schema and plan."""
        self.policy.require_vote(batch.plan.settings.vote)
        if self._visits is None or self._visits.schema is not batch.schema or self._visits.plan is not batch.plan:
            self._visits = None  # frees the old bins first
            self._visits = Visits(self.rows, batch.schema, batch.plan, self.name, self.secret, self.workers)
        return self._visits
