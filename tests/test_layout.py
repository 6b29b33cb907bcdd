"""Imports point one way, as docs/architecture.md has it."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src/relayforest"


def documented_order():
    """The parts in the first column of the page's layout, from the top, as dotted names."""
    layout = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Layout")[1].split("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?) \|", layout)
    return [name.strip("/").replace("/", ".") for cell in cells for name in re.findall(r"`([\w/]+)", cell)]


def part_of(module, order):
    return max((part for part in order if f"{module}.".startswith(f"{part}.")), key=len)


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield from re.findall(r"^relayforest\.([a-z][\w.]*)", prefix + alias.name)


def test_each_part_imports_only_those_listed_after_it():
    order = documented_order()
    modules = {path: ".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in SOURCE.rglob("*.py")}
    files = {path: part_of(module, order) for path, module in modules.items() if not module.startswith("__")}
    assert sorted(set(files.values())) == sorted(order)
    upwards = [
        (path.name, other)
        for path, part in files.items()
        for other in imported_modules(path)
        if order.index(part_of(other, order)) < order.index(part)
    ]
    assert upwards == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports for type checkers count too."""
    paths = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}

    def module_of(name):
        return next((each for each in (name, name.rpartition(".")[0]) if each in paths), None)

    graph = {name: set(map(module_of, imported_modules(path))) - {None, name} for name, path in paths.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)
