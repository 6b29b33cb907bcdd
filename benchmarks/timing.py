"""Clocks that the benchmarks share."""

import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))
PROGRAM = [sys.executable, "-m", "relayforest"]


def seconds(work: Callable[[], object]) -> float:
    return timeit.timeit(work, number=1)


def fastest(works: dict[str, Callable], most_turns: int = 5, enough: float = 6) -> dict[str, float]:
    """The least seconds of each. They take turns, so that a busy moment hits them alike, until `enough` have passed."""
    turns: list[list[float]] = []
    while len(turns) < most_turns and np.sum(turns) < enough:
        turns.append([seconds(work) for work in works.values()])
    return dict(zip(works, np.min(turns, axis=0), strict=True))


def process_seconds(words: list, folder: Path | None = None, **variables: str) -> float:
    def run() -> None:
        done = subprocess.run(list(map(str, words)), cwd=folder, env=os.environ | variables, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{words} failed:\n{(done.stdout + done.stderr).decode()[-4000:]}")

    return seconds(run)


def geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
