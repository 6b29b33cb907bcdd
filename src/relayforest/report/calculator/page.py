"""Writing the calculator: its text, its scripts and the model's numbers, in one file."""

import base64
import hashlib
import json
import os
from importlib import import_module
from importlib.resources import files
from typing import Any

from relayforest.errors import ExportError
from relayforest.files import write_whole
from relayforest.forest.forest import Forest
from relayforest.report import training
from relayforest.report.calculator.disclosure import given_away, guarantee_of
from relayforest.report.calculator.fields import fields_of, knows_shares
from relayforest.report.calculator.scoring import check_size, needs_bins, scoring_of
from relayforest.report.page import render

_SCRIPTS = "model.js", "explanation.js", "words.js", "fields.js", "page.js"


def write_calculator(
    forest: Forest,
    path: str | os.PathLike[str],
    level: float | None = None,
    times: Any = None,
    *,
    allow_exact: bool = False,
) -> list[str]:
    """Returns, in sentences, what the file gives away outside a privacy guarantee. Any needs `allow_exact`."""
    package = type(forest.kind).__module__
    if not (own_script := files(package) / "calculator.js").is_file():
        raise ExportError(f"A model of {forest.kind.predicts} has no calculator.")
    check_size(forest)
    outcome = import_module(f"{package}.calculator").described(forest, forest.outputs(level, times))
    is_binned = needs_bins(forest)
    has_edges = any(len(one.edges) and needed for one, needed in zip(forest.schema.features, is_binned, strict=True))
    if (disclosed := given_away(forest, has_edges)) and not allow_exact:
        raise ExportError(
            f"Anyone who gets a calculator can read the model in it. {' '.join(disclosed)}\n"
            "To write it all the same, give --allow-exact, or allow_exact=True in Python."
        )

    typical = "typical patient" if knows_shares(forest) else "reference patient"
    fields, scoring = fields_of(forest, is_binned), scoring_of(forest, is_binned)
    data = {"typical": typical, "fields": fields, "outcome": outcome.data, "scoring": scoring}
    folder = files("relayforest.report") / "templates" / "calculator"
    script = "\n".join(one.read_text("utf-8") for one in (own_script, *(folder / name for name in _SCRIPTS)))
    page = render(
        "calculator/page.html",
        forest=forest,
        outcome=outcome,
        training=training,
        typical=typical,
        knows_shares=knows_shares(forest),
        lacks_typical=any(one["matters"] and one["typical"] is None for one in fields),
        guarantee=guarantee_of(forest),
        disclosed=disclosed,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # The scripts go in last, since `render` puts line breaks into long words. Without a `<`, no name can end the data.
    content = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    scripts = f'<script id="data" type="application/json">{content}</script>\n<script type="module">{script}</script>'
    write_whole(path, str(page).replace("</body>", f"{scripts}\n</body>").encode(errors="replace"))
    return disclosed
