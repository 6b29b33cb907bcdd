"""Write docs/reference.md from the docstrings and the settings. tests/test_docs.py fails while it is out of date.

python docs/make_reference.py
"""

import inspect
import re
from pathlib import Path

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival, compare, load, partition
from relayforest.estimators.base import RelayForest
from relayforest.settings import DESCRIBED

INTRODUCTION = """# Reference

This page lists the public Python interface. [The Python library](python.md) shows it in use, and the
[glossary](glossary.md) explains its terms. The bounds in `relayforest.theory` are under [Theory](theory.md).
`python docs/make_reference.py` makes this page from the docstrings, so change those and not the page.

## Settings

Each setting is a keyword argument of the three estimators, an option of the commands that train, and a key of the
[study file](study.md). Most studies need only the first few. Those marked * are for classes only.
"""


def parts(thing):
    """A docstring's opening text, and the (name, meaning) pairs under each of its headings."""
    opening, *rest = re.split(r"(?m)^(\w+)\n-+\n", inspect.getdoc(thing))
    entries = [re.findall(r"(?m)^(\S.*?)(?: : .*)?\n((?: +.*\n?)+)", body) for body in rest[1::2]]
    return opening.strip(), dict(zip(rest[::2], entries, strict=True))


def table(head, rows):
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in [head, *rows]]
    lines.insert(1, ["---"] * len(head))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def named_table(title, entries):
    return table([title, "Meaning"], [(re.sub(r"[*\w]+", r"`\g<0>`", names), text) for names, text in entries])


def function(name, thing):
    """A method, a function, or a property, which has no arguments."""
    if isinstance(thing, property):
        call = name
    else:
        signature = inspect.signature(thing)
        bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
        call = f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"
    opening, sections = parts(thing)
    yield f"**`{call}`**\n\n{opening}"
    if "Parameters" in sections:
        yield named_table("Parameter", sections["Parameters"])


def members(kind):
    """Those that the class itself defines. scikit-learn adds the `set_..._request` methods."""
    for name in vars(kind):
        member = getattr(kind, name)
        if not name.startswith(("_", "set_")) and (callable(member) or isinstance(member, property)):
            yield from function(name, member)


def settings():
    meanings, defaults = dict(parts(RelayForestClassifier)[1]["Parameters"]), RelayForestClassifier().get_params()
    rows = []
    for name, one in DESCRIBED.items():
        options = ", ".join(f"`{flag}`" for flag in re.split("[ /]", one.flags))
        rows.append([f"`{name}`" + "*" * one.classes_only, f"`{defaults[name]!r}`", options, one.help])
    yield table(["Setting", "Default", "Option", "Meaning"], rows)
    yield "The estimators also take these parameters."
    others = [[f"`{name}`", f"`{defaults[name]!r}`", text] for name, text in meanings.items() if name not in DESCRIBED]
    yield table(["Parameter", "Default", "Meaning"], others)


def paragraphs():
    yield INTRODUCTION.strip()
    yield from settings()
    yield "## All three estimators"
    yield from members(RelayForest)
    for kind in RelayForestClassifier, RelayForestRegressor, RelayForestSurvival:
        opening, sections = parts(kind)
        yield from (f"## {kind.__name__}", opening, named_table("Attribute", sections["Attributes"]))
        yield from members(kind)
    yield "## Functions"
    yield from function("load", load)
    yield from function("compare", compare)
    yield "## Dealing rows to simulated sites\n\nEach of these returns the number of a site for every row."
    for dealer in partition.iid, partition.dirichlet, partition.chunks, partition.feature:
        yield from function(f"partition.{dealer.__name__}", dealer)


def reference():
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
