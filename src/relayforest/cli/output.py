"""What commands print and write: summaries, progress bars and output files."""

import errno
import io
import os
import stat
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from relayforest.cli.study_options import study_path
from relayforest.digits import styled
from relayforest.errors import SettingsError, listed, printable
from relayforest.files import atomic_write, naming_full_disk, replaceable

_LINE_WIDTH = 110

json_option = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")


def print_json(summary: Any) -> None:
    """Print dicts, lists, dataclasses, structs and NumPy values. NaN and infinities become null."""
    import msgspec

    encoded = msgspec.json.encode(summary, enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else os.fspath(v))
    click.echo(printable(msgspec.json.format(encoded, indent=2).decode()).encode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print aligned columns, never cut short. Floats get four decimals; None and NaN are "not defined"."""
    from rich.cells import cell_len

    rows = list(rows)
    lines = [[_cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    is_text = [not header or any(isinstance(row[at], str) for row in rows) for at in range(len(widths))]
    if title:
        click.secho(f"\n{printable(title)}", bold=True)
    if header:
        lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        padded = [cell + gap if left else gap + cell for cell, gap, left in zip(line, gaps, is_text, strict=True)]
        click.echo("  ".join(padded).rstrip())


def print_facts(facts: Mapping[str, object], title: str | None = None) -> None:
    print_table((), facts.items(), title)


def print_sentences(sentences: Iterable[str], before: str = "\n") -> None:
    if text := " ".join(sentences):
        click.echo(before + textwrap.fill(printable(text), _LINE_WIDTH))


def _cell(value: object) -> str:
    if isinstance(value, list):
        value = listed(value)
    if hasattr(value, "item"):
        value = value.item()
    if value is None or value != value:
        return "not defined"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return styled(value, ".4f")
    return f"{value:,}" if isinstance(value, int) else printable(str(value).replace("\n", "\\n").replace("\t", "\\t"))


@contextmanager
def progress_bar(description: str, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yield `update(done, total=None, description=None)`. The bar shows on a terminal only, and is gone at the end."""
    if not (shown and sys.stderr.isatty()):
        yield lambda *progress, **named: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=None)

        def update(done: float, total: float | None = None, description: str | None = None) -> None:
            bar.update(task, completed=done, total=total, description=printable(description) if description else None)

        yield update


@contextmanager
def text_output(path: str) -> Iterator[BinaryIO]:
    """A file that is written whole or, for `-`, standard output. Each write must be whole characters of UTF-8."""
    with nullcontext(cast(BinaryIO, _StandardOutput())) if path == "-" else atomic_write(path) as file:
        yield file


class _StandardOutput:
    """A file gets the text as it is. A pipe may end in a terminal, so there the controls are spelled out."""

    def __init__(self) -> None:
        self.isatty, self._is_file = sys.stdout.isatty, False
        with suppress(io.UnsupportedOperation):
            self._is_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)

    def write(self, content: bytes) -> None:
        with naming_full_disk("standard output"):
            sys.stdout.buffer.write(content if self._is_file else printable(content.decode()).encode())
            sys.stdout.buffer.flush()


def check_output(path: str | Path, inputs: Iterable[str | os.PathLike[str] | None] = ()) -> None:
    """Fail now, not after the work, if `path` cannot be written or is one of the inputs or the study file."""
    if path == "-":
        raise SettingsError("This output cannot go to standard output. Give the name of a file.")
    target = replaceable(Path(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder to write in", str(target.parent))
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "No permission to write this", str(path))
    if target.exists() and any(other and _is_same_file(target, other) for other in (*inputs, study_path())):
        raise SettingsError(f"The output {path} is also an input, and would be lost. Choose another name.")


def check_outputs(paths: Iterable[str | Path | None], inputs: Iterable[str | os.PathLike[str] | None] = ()) -> None:
    """The same for each that is given. No two may be one file."""
    given, inputs = list(filter(None, paths)), list(inputs)
    for path in given:
        check_output(path, inputs)
    if len({Path(path).resolve() for path in given}) < len(given):
        raise click.UsageError("Two of the outputs name the same file. Give each its own.")


def _is_same_file(target: Path, other: str | os.PathLike[str]) -> bool:
    try:
        return os.path.samestat(target.stat(), os.stat(sys.stdin.fileno() if other == "-" else other))
    except OSError:
        return False
