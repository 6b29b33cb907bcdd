"""The demo's data: scikit-learn's handwritten digits, dealt unevenly to four sites."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from relayforest import partition
from relayforest.errors import SettingsError
from relayforest.files import atomic_write
from relayforest.io.writing import write_csv

LABEL = "digit"
_SIZES = {"north": 4, "south": 3, "east": 2, "west": 2}
_SKEW = 0.3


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
                raise SettingsError(f"{path} is not from a demo, and would be lost. Choose another folder with -o.")
