"""A model as one HTML file that predicts in the browser. Its scripts are in `templates/calculator/`."""

import os


def is_calculator(path: str | os.PathLike[str]) -> bool:
    """Whether an export to this file is a calculator."""
    return os.fspath(path).lower().endswith((".html", ".htm"))
