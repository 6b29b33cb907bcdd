"""One pool of threads for the kernels, which release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="relayforest")


FIRST_PROCESS = os.getpid()  # any other that runs this code is a forked child
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController  # here, so that `--help` stays quick

    return ThreadpoolController().select(user_api="blas")


_BLAS_LIMITS: list[Any] = []  # of the calls under way. The first knows the number of threads to go back to.
_BLAS_LOCK = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each matrix product, BLAS's threads busy-wait on the cores that the kernels need."""
    with _BLAS_LOCK:
        _BLAS_LIMITS.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _BLAS_LIMITS.pop().restore_original_limits()


class Workers:
    """Runs work on up to `n_jobs` threads, counted as scikit-learn does: None is one, -1 is every core."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.count = n_jobs or 1
        if self.count < 0:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            self.count = max(1, cores + 1 + self.count)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results in order; on errors, the first item's. The caller works too, so calls may be nested."""
        if self.count == 1 or len(items) < 2:
            return [function(item) for item in items]
        return self._begun(function, items, len(items) - 1)()

    def begin(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Callable[[], list[Result]]:
        """As `map`, but the other threads start alone. The caller joins them by calling the result."""
        return self._begun(function, items, len(items))

    def _begun(
        self, function: Callable[[Item], Result], items: Sequence[Item], most_others: int
    ) -> Callable[[], list[Result]]:
        results: list[Any] = [None] * len(items)
        errors: dict[int, BaseException] = {}
        turns = iter(range(len(items)))

        def drain() -> None:
            while not errors and (turn := next(turns, None)) is not None:
                try:
                    results[turn] = function(items[turn])
                except BaseException as error:
                    errors[turn] = error

        def finish() -> list[Result]:
            drain()
            for other in others:
                if not other.cancel():
                    other.result()
            if errors:
                raise errors[min(errors)]
            return results

        others = [_pool().submit(drain) for _ in range(min(self.count - 1, most_others))]
        return finish

    def shares(self, n_items: int, item_cost: int, least: int, most: int) -> list[slice]:
        """Equal slices, the same number for each thread, that cost from `least` to `most` where the items allow it."""
        total = n_items * item_cost
        if total < 2 * least:
            return [slice(0, n_items)]
        wanted = min(self.count, total // least)
        n_slices = max(1, min(n_items, max(wanted, -(-total // most))))
        if n_slices > self.count:
            n_slices = min(n_items, n_slices + -n_slices % self.count)
        return [slice(n_items * i // n_slices, n_items * (i + 1) // n_slices) for i in range(n_slices)]

    def tapering_shares(self, n_items: int, item_cost: int, least: int, most: int) -> list[slice]:
        """As `shares`, for items whose cost varies: the slices get smaller, so that the threads finish together."""
        if self.count == 1 or n_items * item_cost < 2 * least:
            return self.shares(n_items, item_cost, least, most)
        bounds = [0]
        while left := n_items - bounds[-1]:
            wanted = max(2 * left // (3 * self.count), least // item_cost)
            bounds.append(bounds[-1] + max(1, min(wanted, most // item_cost, left)))
        return [slice(*pair) for pair in pairwise(bounds)]


ONE_THREAD = Workers()
