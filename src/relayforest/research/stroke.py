"""The study of the demo and the tutorial: made-up stroke patients at four hospitals, each saved in its own way."""

import csv
import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np

SITE_FILES = "north.csv", "south.csv", "east.csv", "west.csv"
STUDY_FILE = "study.toml"
_MG_PER_MMOL = 18.0  # of glucose, in mg/dL for each mmol/L
_KNOWN_LATER = "stay", "days", "outcome"

_Columns = dict[str, Any]


def study_files() -> dict[str, bytes]:
    """Each file's content by its name. The patients are the same every time."""
    south = _south()
    new_patients = {name: values[:5] for name, values in south.items() if name not in _KNOWN_LATER}
    tables = _csv(_patients(1, 1500)), _german_csv(south), _csv(_east()), _csv(_west())
    return dict(zip(SITE_FILES, tables, strict=True)) | {
        "new_patients.csv": _german_csv(new_patients),
        STUDY_FILE: (files(__package__) / "stroke.toml").read_bytes(),
    }


def _patients(seed: int, n: int) -> _Columns:
    """Columns in one common form. Age, a low level of consciousness, glucose and fibrillation raise the hazard."""
    rng = np.random.default_rng(seed)
    age, glucose = rng.normal(72, 11, n).clip(35, 99).round(), rng.lognormal(1.9, 0.3, n).round(1)
    pressure, male = rng.normal(160, 26, n).clip(80, 280).round(), rng.random(n) < 0.55
    level, fibrillation = rng.choice(3, n, p=[0.74, 0.2, 0.06]), rng.random(n) < age / 400
    risk = (age - 72) / 20 + 0.9 * level + 0.08 * (glucose - 7) + 0.4 * fibrillation + ((pressure - 160) / 45) ** 2
    days = np.ceil(rng.weibull(0.7, n) * 2600 * np.exp(-risk / 0.7))
    return {
        "age": age.astype(int),
        "sex": np.where(male, "male", "female"),
        "conscious": np.array(["alert", "drowsy", "unconscious"])[level],
        "pressure": pressure.astype(int),
        "glucose": glucose,
        "fibrillation": np.where(fibrillation, "yes", "no"),
        "points": 2 * level + (age >= 70) + (age >= 80) + (glucose >= 10),  # a bedside score that misses the pressure
        "stay": np.ceil(rng.gamma(4, 2 + 1.5 * level + age / 50)).astype(int),
        "days": np.minimum(days, 180).astype(int),
        "outcome": np.where(days <= 180, "died", "survived"),
    }


def _recoded(values: np.ndarray, codes: Mapping[str, object]) -> np.ndarray:
    return np.array([codes[value] for value in values], object)


def _south() -> _Columns:
    """German names and decimal commas, with its own codes, and glucose in mg/dL."""
    table = _patients(2, 1200)
    table["sex"] = _recoded(table["sex"], {"male": 1, "female": 2})
    table["glucose"] = [f"{value * _MG_PER_MMOL:.1f}".replace(".", ",") for value in table["glucose"]]
    table["outcome"] = _recoded(table["outcome"], {"died": "verstorben", "survived": "überlebt"})
    return {{"age": "Alter", "glucose": "Blutzucker"}.get(name, name): values for name, values in table.items()}


def _east() -> _Columns:
    """The other codes for sex, 999 for a pressure that was not taken, no fibrillation, and some patients lost."""
    table = _patients(3, 1000)
    table["sex"] = _recoded(table["sex"], {"female": 1, "male": 2})
    table["pressure"][::7] = 999
    table["outcome"][::80] = ""
    del table["fibrillation"]
    return table


def _west() -> _Columns:
    """Its export has the two outcomes the wrong way round."""
    table = _patients(4, 900)
    table["outcome"] = _recoded(table["outcome"], {"died": "survived", "survived": "died"})
    return table


def _csv(table: _Columns, encoding: str = "utf-8", delimiter: str = ",") -> bytes:
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([list(table), *zip(*table.values(), strict=True)])
    return text.getvalue().encode(encoding)


def _german_csv(table: _Columns) -> bytes:
    return _csv(table, "cp1252", ";")
