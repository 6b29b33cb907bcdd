"""Made-up patients, and a calculator that is used in a browser as a person would use it."""

import io
import json

import numpy as np
import pandas as pd
from command_line import run

OUTCOMES = {
    "two classes": ("--label", "died"),
    "many classes": ("--label", "stage"),
    "number": ("--target", "stay"),
    "survival": ("--time", "days", "--event", "dead"),
    "causes": ("--time", "days", "--event", "cause"),
    "piles": ("--time", "visit", "--event", "cause"),
}
FEATURES = ["age", "crp", "size", "grade", "er", "admitted"]
FORMULA = "age + log(crp + 1) + rcs(size, 4) + grade * er + admitted + strata(site)"


def patients(n_rows, seed=0):
    """With every outcome. `crp` and `grade` are often missing, and `grade` has a level that one person has."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "age": random.integers(30, 90, n_rows),
            "crp": np.where(random.random(n_rows) < 0.15, np.nan, random.lognormal(2, 1, n_rows).round(1)),
            "size": random.gamma(4, 6, n_rows).round(1),
            "grade": ["odd", *random.choice(["low", "low", "middle", "high", None], n_rows - 1)],
            "er": random.integers(0, 2, n_rows),
            "admitted": (np.datetime64("2018-01-01") + random.integers(0, 1500, n_rows)).astype(str),
            "site": random.choice(["St Mary", "St Luke", "St Anne"], n_rows),
        }
    )
    risk = (rows.age - 60) / 15 + np.log1p(rows.crp.fillna(40)) - 2.5 + (rows.grade == "high") * (1 + rows.er)
    risk = (risk + abs(rows["size"] - 25) / 15 - 1 + (rows.admitted > "2020") / 2).to_numpy()
    noisy, cause = risk + random.logistic(size=n_rows), random.choice([0, 1, 1, 2], n_rows)
    days = (400 * random.exponential(np.exp(-risk / 2)) ** np.where(rows.er, 0.5, 1.5)).round() + 1
    return rows.assign(
        died=np.where(noisy > 1, "yes", "no"),
        stage=np.array(["I", "II", "III", "IV"])[np.digitize(noisy, [-1, 0.5, 2])],
        stay=(10 + 2 * noisy).clip(0, 20).round(1),
        days=days,
        visit=np.array([30, 180, 365, 730])[np.searchsorted([100, 250, 500], days)],
        dead=np.sign(cause),
        cause=cause,
    )


def new_patients():
    """As text. Each value is missing in some row; some lie far out, have no logarithm, or are an unseen level."""
    rows = patients(10, 1)[FEATURES].astype("string").fillna("")
    for at, name in enumerate(FEATURES):
        rows.loc[at + 1, name] = ""
    rows.loc[7] = "104", "-3", "400.25", "unheard of", "1", "2031-05-17 13:45"
    rows.loc[8] = "", "0", "", "", "", ""
    return rows


def trained(folder, outcome, *options, rows=None, study=None):
    """The path of the model."""
    rows, names = patients(900) if rows is None else rows, OUTCOMES[outcome]
    others = {name for own in OUTCOMES.values() for name in own[1::2]} - set(names)
    rows.drop(columns=others, errors="ignore").to_csv(folder / "train.csv", index=False)
    if study:
        keys = "".join(f'{key[2:]} = "{name}"\n' for key, name in zip(names[::2], names[1::2], strict=True))
        (folder / "study.toml").write_text(keys + study, "utf-8")
        names = "--study", folder / "study.toml"
    trees = () if "--trees" in options else ("--trees", 8)
    run("train", folder / "train.csv", *names, "--site-column", "site", *trees, *options, "-o", folder / "m.forest")
    return folder / "m.forest"


def predicted(model, rows, folder, *options):
    """What the command `predict` gives."""
    rows.to_csv(folder / "new.csv", index=False)
    printed = run("predict", model, folder / "new.csv", *options).stdout
    return pd.read_csv(io.StringIO(printed), float_precision="round_trip")


class Calculator:
    def __init__(self, page, model, path, *options):
        run("export", model, "-o", path, "--allow-exact", *options)
        self.page, self.path = page, path
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-state]")

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    def enter(self, values):
        for name, text in values.items():
            if (levels := self.field(name).evaluate("one => one.options && [...one].map(level => level.text)")) is None:
                self.field(name).fill(text)
            else:
                own = [level for level in levels if text in (level, level.partition(" (recorded")[0])]
                self.field(name).select_option(label=own[0] if own else "(another value)" if text else "(unknown)")
        return self

    @property
    def numbers(self):
        """The prediction with all its digits, or None if there is none."""
        return json.loads(self.page.get_attribute("#result", "data-predicted") or "null")

    def text(self, part):
        return " ".join(self.page.inner_text(f"#{part}").split())

    def beside(self, name):
        """What a screen reader says of a field after its name: the hint, and any message."""
        parts = self.field(name).get_attribute("aria-describedby").split()
        return " ".join(filter(None, map(self.text, parts)))

    def reasons(self):
        """The lines of that table, each as its words and its number."""
        lines = self.page.eval_on_selector_all(
            "#reasons tbody tr", "lines => lines.map(line => [...line.cells].map(cell => cell.textContent))"
        )
        return {name: float(cell.replace("\N{MINUS SIGN}", "-").rstrip("%")) for name, cell in lines}
