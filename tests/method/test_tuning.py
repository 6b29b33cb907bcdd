"""The fit's chosen numbers stay few, and in one place."""

import ast
import re
from pathlib import Path

import pytest

from relayforest import tuning
from relayforest.protocol.spending import SHARES

SOURCE = Path(tuning.__file__).parent
LINES = [line for line in Path(tuning.__file__).read_text("utf-8").splitlines() if re.match(r"[A-Z_]+ = ", line)]


def test_there_are_at_most_90_and_each_has_a_reason():
    trees = [ast.parse(line) for line in LINES]
    assert sum(isinstance(node, ast.Constant) for tree in trees for node in ast.walk(tree)) <= 90
    assert [line for line in LINES if len(line.partition("#")[2].split()) < 4] == []


@pytest.mark.parametrize(
    "uses", [[f"tuning.{line.split()[0]}" for line in LINES], [f'SHARES["{step}"]' for step in SHARES]], ids=len
)
def test_each_is_used(uses):
    source = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    assert [use for use in uses if not re.search(re.escape(use) + r"(?!\w)", source)] == []
