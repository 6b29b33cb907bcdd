import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from command_line import error
from mixed_rows import fitted, mixed_rows

import relayforest
from relayforest import RelayForestClassifier

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
PACKAGE = Path(relayforest.__file__).parent


def test_all_has_every_extra_that_the_product_asks_for():
    sources = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    asked, extras = set(re.findall(r'MissingExtraError\("(\w+)"\)', sources)), PROJECT["optional-dependencies"]
    assert asked == extras.keys() - {"all", "test", "lint"}
    assert extras["all"] == [f"relayforest[{','.join(sorted(asked))}]"]


def test_a_missing_extra_says_which_to_install(tmp_path, monkeypatch):
    X, y = mixed_rows(60)
    model = fitted(X, y)
    model.save(tmp_path / "m.forest")
    for library, user in ("onnx", "graph"), ("shap", "explanation"):
        monkeypatch.setitem(sys.modules, library, None)
        monkeypatch.delitem(sys.modules, f"relayforest.export.{user}", raising=False)
    assert 'pip install ".[onnx]"' in error("export", tmp_path / "m.forest", "-o", tmp_path / "m.onnx")
    with pytest.raises(ImportError, match=r"\[explain\]"):
        model.explain(X, X)


ONE_SMALL_KERNEL = """
import numpy as np
from relayforest.trees.nodes import Extension
from relayforest.trees.nodes import Trees
print(Trees.from_splits(Extension(np.array([1]), np.zeros((1, 2), np.int32))).sizes[0])
"""


def test_two_first_runs_at_once_with_a_read_only_install_and_home_leave_a_cache(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "relayforest", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions would not stop root, but nobody can write under a file.
    (tmp_path / "relayforest" / "trees" / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "temporary").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "temporary")}

    def start():
        command, pipe = [sys.executable, "-c", ONE_SMALL_KERNEL], subprocess.PIPE
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=pipe, stderr=pipe, text=True)

    first_runs = [process.communicate(timeout=300) for process in [start(), start()]]
    assert [printed for printed, _ in first_runs] == ["1\n", "1\n"], first_runs
    assert any("compiling" in said for _, said in first_runs)
    assert start().communicate(timeout=300) == ("1\n", "")
    assert list((tmp_path / "temporary").rglob("*.nbi"))


def probabilities_on_threads():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    model = RelayForestClassifier(20, random_state=0, n_jobs=4).fit(X, X[:, 0] > X[:, 1], sites=np.arange(3000) % 3)
    return model.predict_proba(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_trains_and_predicts_after_its_parent_used_threads():
    expected = probabilities_on_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(probabilities_on_threads).get(timeout=120), expected)
