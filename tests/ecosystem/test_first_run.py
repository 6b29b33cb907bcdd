"""A first training compiles on two cores, and works alone if the second process does not."""

import json
import os
import subprocess
import sys

import pytest

TRAIN = """
import json, sys
import numpy as np
from numba.core import event
from relayforest.estimators.inputs import training_set
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.threads import Workers

n_sites, exact, sys.executable = json.loads(sys.argv[1])
X = np.random.default_rng(0).normal(size=(900, 5))
data = training_set(X, X[:, 0] > X[:, 1], np.arange(900) % n_sites)
with event.install_recorder("numba:compile") as recorded:
    forest = train(data.by_site(), Settings(n_estimators=4, exact=exact), data.given, Workers(2))
assert forest.trees.sizes.any()
kernels = (one.data["dispatcher"] for _, one in recorded.buffer)
print(*{one.py_func.__name__ for one in kernels if one.targetoptions.get("nogil")})
"""


def compiled_by_the_first_process(cache, n_sites, exact, python=sys.executable):
    command = [sys.executable, "-c", TRAIN, json.dumps([n_sites, exact, python])]
    done = subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


@pytest.mark.parametrize(("n_sites", "exact"), [(3, False), (3, True), (1, True)])
def test_the_second_process_compiles_all_but_growth(tmp_path, n_sites, exact):
    assert compiled_by_the_first_process(tmp_path, n_sites, exact) == {"grow_kernel"}


def test_training_goes_on_if_the_second_process_cannot_start(tmp_path):
    assert compiled_by_the_first_process(tmp_path, 3, False, str(tmp_path / "python")) > {"grow_kernel"}
