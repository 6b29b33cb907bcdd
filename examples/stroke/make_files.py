"""Write the files of docs/tutorial.md: made-up stroke patients at four hospitals, each saved in its own way.

python examples/stroke/make_files.py FOLDER
"""

import csv
import sys
from pathlib import Path

import numpy as np

MG_PER_MMOL = 18.0  # of glucose, in mg/dL for each mmol/L


def patients(seed, n):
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
        "stay": np.ceil(rng.gamma(4, 2 + 1.5 * level + age / 50)).astype(int),
        "days": np.minimum(days, 180).astype(int),
        "outcome": np.where(days <= 180, "died", "survived"),
    }


def recoded(values, codes):
    return np.array([codes[value] for value in values], object)


def north():
    return patients(1, 1500)


def south():
    """German names and decimal commas, with its own codes, and glucose in mg/dL."""
    table = patients(2, 1200)
    table["sex"] = recoded(table["sex"], {"male": 1, "female": 2})
    table["glucose"] = [f"{value * MG_PER_MMOL:.1f}".replace(".", ",") for value in table["glucose"]]
    table["outcome"] = recoded(table["outcome"], {"died": "verstorben", "survived": "überlebt"})
    return {{"age": "Alter", "glucose": "Blutzucker"}.get(name, name): values for name, values in table.items()}


def east():
    """The other codes for sex, 999 for a pressure that was not taken, no fibrillation, and some patients lost."""
    table = patients(3, 1000)
    table["sex"] = recoded(table["sex"], {"female": 1, "male": 2})
    table["pressure"][::25] = 999
    table["outcome"][::80] = ""
    del table["fibrillation"]
    return table


def west():
    """Its export has the two outcomes the wrong way round."""
    table = patients(4, 900)
    table["outcome"] = recoded(table["outcome"], {"died": "survived", "survived": "died"})
    return table


def write(path, table, encoding="utf-8", delimiter=","):
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([list(table), *zip(*table.values(), strict=True)])


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    write(folder / "north.csv", north())
    write(folder / "south.csv", south(), "cp1252", ";")
    write(folder / "east.csv", east())
    write(folder / "west.csv", west())
    write(
        folder / "new_patients.csv",
        {name: own[:5] for name, own in south().items() if name not in ("stay", "days", "outcome")},
        "cp1252",
        ";",
    )
