"""Reading after a fork. A child has none of the threads that Polars started in its parent, and would wait for them."""

import functools
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from relayforest.errors import RelayForestError
from relayforest.threads import FIRST_PROCESS

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_START = "import sys; sys.path = sys.argv[1:]; from relayforest.io.forking import serve; serve()"


def safe_after_fork(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """In a forked child, the function runs in a new interpreter, which hands back its result, notices and error."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if os.getpid() == FIRST_PROCESS:
            return function(*args, **kwargs)
        command, task = [sys.executable, "-c", _START, *sys.path], pickle.dumps((call, args, kwargs))
        result, notices = pickle.loads(subprocess.run(command, input=task, stdout=subprocess.PIPE, check=True).stdout)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        if isinstance(result, Exception):
            raise result
        return result

    return call


def serve() -> None:
    function, args, kwargs = pickle.load(sys.stdin.buffer)
    with warnings.catch_warnings(record=True, action="always") as notices:
        try:
            result: Any = function(*args, **kwargs)
        except (RelayForestError, OSError) as error:
            result = error
    pickle.dump((result, [notice.message for notice in notices or ()]), sys.stdout.buffer)
