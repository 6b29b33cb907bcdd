"""Compiling on two cores. Growth takes about as long as all other kernels of a training, which a second process takes.

A kernel is compiled for the types of its arguments, so each process rehearses its part on a toy table.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from relayforest.data.binning import binned
from relayforest.data.rows import Rows
from relayforest.data.schema import Feature, Schema
from relayforest.data.table import Levels, Numbers, Table
from relayforest.protocol.training.plan import Plan
from relayforest.protocol.training.visits import Visits
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD
from relayforest.trees import grow
from relayforest.trees.nodes import PAYLOAD, Trees
from relayforest.trees.route import Positions
from relayforest.trees.workspace import Scratch

_START = """
import gc, sys
gc.disable()
sys.path = sys.argv[4:]
from relayforest.runtime import first_run, local
first_run.rehearse_the_rest(local.train, *sys.argv[1:4])
"""
_PATIENCE_SECONDS = 60
_TOY_ROWS = 300


def compile_on_two_cores(vote: str, exact: bool, alone: bool) -> None:
    """For a job of this kind. Whatever the second process fails to compile is compiled once it is needed."""
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")  # and not a program that embeds it
    if grow.growth_is_compiled() or not is_python:
        return
    command = [sys.executable, "-c", _START, vote, *(str(int(flag)) for flag in (exact, alone)), *map(str, sys.path)]
    quiet: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with suppress(OSError, subprocess.TimeoutExpired), subprocess.Popen(command, env=environment, **quiet) as second:
        try:
            _rehearse_growth()
            second.wait(_PATIENCE_SECONDS)
        finally:
            second.kill()


def _rehearse_growth() -> None:
    schema, trees = Schema((Feature("x", "number"),), ("a",)), Trees(1, PAYLOAD)
    plan, rows = Plan(Settings(), ("a",), 0, 1, 1, False, "pooled"), binned(schema, np.ones((1, 2), np.uint8))
    toy, first = Visits(rows, np.zeros(2, np.int32), None, schema, plan, "a", b"", ONE_THREAD), np.arange(1)
    visit = grow.Visit(first, Positions.at_roots(1, 2), first, 0, 0, 0)
    grow.new_splits(trees, visit, toy.data, toy.rules, Scratch.sized_for(toy.data, toy.rules, 1))


def rehearse_the_rest(train: Callable[..., object], vote: str, exact: str, alone: str) -> None:
    """In the second process: train trees that never grow."""
    vars(grow)["grow_kernel"] = _grow_nothing
    each = np.arange(_TOY_ROWS)
    rows = Rows(Table({"x": Numbers(each / 7)}, _TOY_ROWS), Levels((each % 3).astype(np.int32), tuple("abc")))
    parts = dict.fromkeys("a" if int(alone) else "ab", rows)
    train(parts, Settings(n_estimators=2, exact=bool(int(exact)), vote=vote, random_state=0), PublicSchema())
    os._exit(0)


def _grow_nothing(*arguments: Any) -> int:
    *_, counts, _ = arguments
    counts[:] = 0
    return 0
