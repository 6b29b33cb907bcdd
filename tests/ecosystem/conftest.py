import numpy as np
import pytest
from command_line import run
from mixed_rows import mixed_rows

OUTCOMES = {
    "two classes": ["--label", "died"],
    "number": ["--target", "stay"],
    "survival": ["--time", "days", "--event", "dead"],
    "competing causes": ["--time", "days", "--event", "cause"],
    "visits": ["--time", "visit", "--event", "cause"],
}


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `rows.csv`, and a model of its features for each kind of outcome."""
    folder, random = tmp_path_factory.mktemp("outcomes"), np.random.default_rng(0)
    X, severity = mixed_rows(600, n_classes=6)
    X.to_csv(folder / "rows.csv", index=False)
    cause = random.choice([0, 1, 1, 2], len(X))
    outcomes = {
        "died": np.where(severity > 3, "died", "survived"),
        "stay": 3 * severity + random.normal(size=len(X)),
        "days": random.exponential(900 / (1 + severity) ** 2),
        "dead": np.sign(cause),
        "cause": cause,
    }
    outcomes["visit"] = np.array([0, 30, 365, 730])[np.searchsorted([10, 60, 300], outcomes["days"])]
    for name, options in OUTCOMES.items():
        table = X.assign(site=np.arange(len(X)) % 3, **{column: outcomes[column] for column in options[1::2]})
        table.to_csv(folder / "train.csv", index=False)
        common = "--site-column", "site", "--categorical", "grade", "--exact", "--trees", 8, "--seed", 0
        run("train", folder / "train.csv", *options, *common, "-o", folder / f"{name}.forest")
    return folder
