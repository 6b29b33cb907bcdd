import multiprocessing
import os
import platform
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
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
    for library in "onnx", "shap":
        monkeypatch.setitem(sys.modules, library, None)
    for module in [name for name in sys.modules if name.startswith(("relayforest.export.", "relayforest.onnx_graph"))]:
        monkeypatch.delitem(sys.modules, module)
    assert 'pip install ".[onnx]"' in error("export", tmp_path / "m.forest", "-o", tmp_path / "m.onnx")
    with pytest.raises(ImportError, match=r"\[explain\]"):
        model.explain(X, X)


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


WITHOUT_AVX2 = """
import importlib.util, sys
from relayforest.cli import main

# Polars reads the processor's flags in this module, before it loads its compiled part.
path = importlib.util.find_spec("polars").submodule_search_locations[0] + "/_cpu_check.py"
spec = importlib.util.spec_from_file_location("polars._cpu_check", path)
check = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(check)
flags = check._read_cpu_flags() | {"avx2": False}
check._read_cpu_flags = lambda: flags
main(["predict", "m.forest", "rows.csv"])
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or bool(find_spec("_polars_runtime_compat")), reason="needs AVX2's build"
)
def test_a_processor_that_polars_would_crash_on_gets_the_remedy():
    result = subprocess.run([sys.executable, "-c", WITHOUT_AVX2], capture_output=True, text=True, check=False)
    assert result.stderr.startswith("Error: This processor")
    assert 'pip install "polars[rtcompat]"' in result.stderr
