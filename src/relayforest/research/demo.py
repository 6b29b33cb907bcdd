"""The demo's files: scikit-learn's handwritten digits, dealt unevenly to four sites, and the folder of its study."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relayforest import partition
from relayforest.errors import SettingsError
from relayforest.files import atomic_write, content_hash, write_whole
from relayforest.io.writing import write_csv

LABEL = "digit"
_SIZES = {"north": 4, "south": 3, "east": 2, "west": 2}
_SKEW = 0.3
_HASHES = ".demo-hashes"


class DemoFiles(NamedTuple):
    sites: dict[str, Path]
    test: Path


def write_demo_files(folder: Path, seed: int) -> DemoFiles:
    """One CSV file a site, named after it, and test.csv with a quarter of the rows, which no site has."""
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.default_rng(seed)
    columns = dict(zip(digits.feature_names, digits.data.astype(int).T, strict=True)) | {LABEL: digits.target}
    is_test = partition.iid(digits.target, 2, sizes=(3, 1), random_state=random) == 1
    sites = partition.dirichlet(digits.target, len(_SIZES), _SKEW, sizes=list(_SIZES.values()), random_state=random)

    def write(name: str, chosen: np.ndarray) -> Path:
        with atomic_write(path := folder / f"{name}.csv") as file:
            write_csv(file, {column: values[chosen] for column, values in columns.items()})
        return path

    for name in *_SIZES, "test":
        _refuse_others_file(folder / f"{name}.csv", ",".join(columns))
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: write(name, (sites == site) & ~is_test) for site, name in enumerate(_SIZES)}
    return DemoFiles(paths, write("test", is_test))


def _refuse_others_file(path: Path, header: str) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(header)) != header.encode():
                raise _would_be_lost(path, "is not from a demo")


class StudyFolder:
    """Lists the hashes of what the demo wrote, since a page with noise cannot be told from a user's by its content."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        """Refuses at once if a file with one of these names is not as a demo left it."""
        self._paths, self._hashes = [folder / name for name in names], folder / _HASHES
        written = self._hashes.read_bytes() if self._hashes.is_file() else b""
        for path in self._paths:
            if path.exists() and content_hash(path).encode() not in written:
                raise _would_be_lost(path, "is not from a demo, or was changed since")

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._hashes.parent.mkdir(exist_ok=True)
        try:
            yield
        finally:  # so that a demo which was interrupted can be run again
            lines = [f"{content_hash(path)}  {path.name}\n" for path in self._paths if path.exists()]
            write_whole(self._hashes, "".join(lines).encode())


def _would_be_lost(path: Path, reason: str) -> SettingsError:
    return SettingsError(f"{path} {reason}, and would be lost. Choose another folder with -o.")
