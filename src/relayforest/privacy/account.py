"""What a site remembers so that it never spends twice, or past its limit."""

import hashlib
import secrets
from collections.abc import Callable, MutableMapping, Set
from functools import cached_property

import msgspec
import numpy as np

from relayforest.digits import significant
from relayforest.errors import Refusal
from relayforest.packing import pack, unpack
from relayforest.privacy.accounting import Budget, Cost
from relayforest.privacy.allowance import Allowance
from relayforest.privacy.noise import KEY_BYTES, secret_generator

Shelf = MutableMapping[str, bytes]  # a real site's is on its disk


class _Entry(msgspec.Struct, frozen=True):
    job: str
    cost: Cost


class _Release(msgspec.Struct, frozen=True, array_like=True):
    """An answer and its spending, in one file so that a crash keeps both or neither."""

    answer: bytes
    spent: np.ndarray  # by each person, with this answer


class Account:
    """`job` lasts until the job is done, and is secret. `ledger` lasts as long as the site has its rows.

    Only a seeded simulation has a `noise_key`. A `fold` names an allowance: validation has one for each training.
    """

    def __init__(self, job: Shelf | None = None, ledger: Shelf | None = None, noise_key: bytes | None = None) -> None:
        self._job, self._ledger = ({} if shelf is None else shelf for shelf in (job, ledger))
        self._noise_key = noise_key
        self._counted: set[str] = set()  # the releases whose spending the allowances hold

    @cached_property
    def random(self) -> np.random.Generator:
        return secret_generator(self._noise_key or secrets.token_bytes(KEY_BYTES))

    @property
    def key(self) -> bytes:
        """The job's private key. It is apart from the site's secret, which `--seed` makes guessable."""
        return self.pinned("key", secrets.token_bytes(32))

    def pinned(self, name: str, value: bytes) -> bytes:
        """The first value that was given under this name in the job."""
        return self._job.setdefault(name, value)

    def note(self, subject: str, value: bytes) -> None:
        """Keep a value until the job is done."""
        self._job[_tag("note", subject)] = value

    def recall(self, subject: str) -> bytes | None:
        return self._job.get(_tag("note", subject))

    def spent(self) -> Cost:
        """By all jobs so far."""
        return Cost.total(entry.cost for entry in self._entries())

    def require_room(self, cost: Cost, limit: Budget) -> None:
        """Refuse a job that could not run to its end within the limit. One that is resumed has paid already."""
        own = self._job_name() if "key" in self._job else None
        others = Cost.total(entry.cost for entry in self._entries() if entry.job != own)
        if not limit.covers(after := Cost.total([others, cost])):
            spent, in_all = (significant(each.epsilon(limit.delta), 3) for each in (others, after))
            raise Refusal(
                f"The site allows {limit} over all its jobs. It has spent epsilon {spent}, "
                f"and this job would bring that to {in_all}. A job with a lower epsilon or "
                "delta costs less, as does one without validation. The limit is the lower of the study's "
                "total_epsilon and the site's --total-epsilon, and only the site's operator can raise it."
            )

    def reserve(self, cost: Cost, limit: Budget) -> None:
        """Make the job's entries in the ledger add up to this cost. No entry ever changes, so copies can be merged."""
        job = self._job_name()
        own = [entry.cost for entry in self._entries() if entry.job == job]
        paid = Cost.total(own)
        if paid.rho < cost.rho * (1 - 1e-12):
            self.require_room(cost, limit)
            rest = Cost(cost.rho - paid.rho, max(cost.delta - paid.delta, 0))
            self._ledger[f"{job}-{secrets.token_hex(4)}"] = msgspec.json.encode(_Entry(job, rest))

    def restored(self, fold: str, allowance: Allowance, counted: Set[str] = frozenset()) -> Allowance:
        """The allowance, less what was spent from it before the site was started again."""
        for name in {name for name in self._job if name.startswith(_tag("paid", fold))} - counted:
            np.maximum(allowance.spent, unpack(self._job[name], _Release).spent, out=allowance.spent)
            self._counted.add(name)
        return allowance

    def once(self, fold: str, question: bytes, allowance: Allowance, answer: Callable[[], bytes]) -> bytes:
        """The answer, which is stored with its spending before it is returned. Asked again, it is the same and free."""
        self.restored(fold, allowance, self._counted)  # a copy of the kit may have answered meanwhile
        name, before = _tag("paid", fold) + hashlib.sha256(question).hexdigest()[:32], allowance.spent.copy()
        if name not in self._job:
            try:
                self._job[name] = pack(_Release(answer(), allowance.spent))
            except (OSError, MemoryError):
                allowance.spent[:] = before  # nothing was sent
                raise
            self._counted.add(name)
        return unpack(self._job[name], _Release).answer

    def _entries(self) -> list[_Entry]:
        try:
            return [msgspec.json.decode(entry, type=_Entry) for entry in self._ledger.values()]
        except msgspec.DecodeError:
            raise Refusal("The site's ledger is damaged, or its folder holds other files. Restore it.") from None

    def _job_name(self) -> str:
        return hashlib.sha256(b"name" + self.key).hexdigest()[:32]


def _tag(kind: str, subject: str) -> str:
    return f"{kind}-{hashlib.sha256(subject.encode()).hexdigest()[:16]}-"
