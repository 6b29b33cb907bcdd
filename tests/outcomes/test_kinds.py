"""An outcome lives in its own package: a new kind needs no change elsewhere, and an unknown one is refused."""

import json
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_poisson_deviance

import relayforest
from relayforest.errors import SettingsError
from relayforest.metrics.catalogue import METRICS
from relayforest.metrics.results import Estimate
from relayforest.outcomes import KINDS
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.study.public import PublicSchema

SOURCE = Path(relayforest.__file__).parent

# A kind must be listed before the unions of structs are made, so this needs a process of its own.
WITH_COUNTS = """
import json, sys
sys.path.insert(0, sys.argv[1])
from count_outcome import CountKind
from relayforest.metrics.catalogue import METRICS, Metric
from relayforest.outcomes import KINDS
KINDS["count"], METRICS["deviance"] = CountKind(), Metric("Poisson deviance", higher_is_better=False)
from click.testing import CliRunner
from relayforest.cli import main
lines = json.loads(sys.argv[2])
runs = {name: CliRunner().invoke(main, line.split(), catch_exceptions=False) for name, line in lines.items()}
print(json.dumps({name: (run.exit_code, run.output) for name, run in runs.items()}))
"""
COMMANDS = {
    "draft": "study init rows.csv --count visits --drop site -o study.toml",
    "annex": "study annex study.toml -o annex.html",
    "paid": "study annex paid.toml -o paid.html",
    "check": "study check rows.csv --site-column site --study study.toml",
    "train": "train rows.csv --study study.toml --site-column site --trees 5 --validate kfold:2 -o m.forest",
    "describe": "describe m.forest --coefficients",
    "predict": "predict m.forest rows.csv -o predictions.csv",
    "evaluate": "evaluate m.forest rows.csv --site-column site --csv metrics.csv",
    "json": "evaluate m.forest rows.csv --json",
    "report": "report m.forest -o report.html",
    "calibrate": "calibrate m.forest rows.csv --intercept-only -o calibrated.forest",
    "compare": "compare rows.csv --count visits --site-column site --trees 5 --repeats 1",
    "audit": "audit rows.csv --count visits --site-column site --trees 5 --repeats 1",
}
REFUSED = {"times": "predict m.forest rows.csv --at 365", "negative": "train rows.csv --count x -o no.forest"}


def test_a_fourth_kind_goes_through_every_command(tmp_path):
    random = np.random.default_rng(0)
    x, site = random.normal(size=3000), random.choice(list("abc"), 3000)
    visits = random.poisson(np.exp(0.5 + 0.5 * x))
    pl.DataFrame({"x": x.round(2), "site": site, "visits": visits}).write_csv(tmp_path / "rows.csv")
    (tmp_path / "paid.toml").write_text('count = "visits"\nepsilon = 1')
    command = sys.executable, "-c", WITH_COUNTS, Path(__file__).parents[1], json.dumps(COMMANDS | REFUSED)
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    runs = json.loads(done.stdout)
    assert {name: text for name, (code, text) in runs.items() if code}.keys() == REFUSED.keys(), runs
    printed = {name: text for name, (_, text) in runs.items()}

    expected = pl.read_csv(tmp_path / "predictions.csv")["expected"].to_numpy()
    deviance = mean_poisson_deviance(visits, expected)
    assert deviance < 0.75 * mean_poisson_deviance(visits, np.full(3000, visits.mean()))
    assert json.loads(printed["json"])["deviance"] == pytest.approx(deviance, rel=1e-4)
    assert "deviance" in pl.read_csv(tmp_path / "metrics.csv")["figure"]
    report, annex = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "annex.html"))
    assert all("Poisson deviance" in text for text in (printed["evaluate"], printed["compare"], report))
    assert "log rate ratios" in printed["describe"]
    assert "rate ratios" in report
    assert "how many" in annex
    assert "declares the columns, so" in (tmp_path / "paid.html").read_text("utf-8")
    assert "slope" not in printed["compare"]
    assert "This one predicts a count" in printed["times"]
    assert "is negative" in printed["negative"]
    assert not re.search("(?i)hazard|censor|Cox|odds", " ".join([report, annex, *printed.values()]))


def test_an_unknown_kind_is_refused():
    for unknown in (
        lambda: OutcomeColumns("visits", "count"),
        lambda: PublicSchema(outcome="count").public_classes,
        lambda: relayforest.compare([[0], [1]], [0, 1], outcome="count"),
    ):
        with pytest.raises(SettingsError, match="one of 'classes', 'number', 'survival', not 'count'"):
            unknown()
    with pytest.raises(ValueError, match="not 'count'"):
        msgspec.convert({"label": "visits", "kind": "count"}, OutcomeColumns)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_number_of_a_result_is_in_the_table_of_metrics(kind):
    """Or else JSON would have it, and the terminal and CSV would not."""
    fields = msgspec.structs.fields(kind.metrics)
    numbers = {field.name for field in fields if field.type in (int, float, Estimate, Estimate | None)}
    assert numbers
    assert numbers | {kind.metrics.score, *kind.metrics.compared} <= METRICS.keys()


def files_with(pattern):
    paths = (path for path in SOURCE.rglob("*") if path.suffix in (".py", ".html"))
    names = (path.relative_to(SOURCE).as_posix() for path in paths if re.search(pattern, path.read_text("utf-8")))
    return sorted(name for name in names if not name.startswith("outcomes/"))


def test_few_files_go_by_the_kind_and_none_unpacks_a_time_and_an_event():
    by_name = r'(outcome|outcome_kind)(: str)? [=!]?= "\w+"|"survival"[,:]? (?!Metric)|RelayForestSurvival\b'
    by_import = r"outcomes\.(classes|number|survival)\b"
    assert len(found := files_with(rf"{by_name}|{by_import}|predicts_classes|isinstance\([\w.]*labels, ")) <= 34, found
    assert files_with(r"\bTimes\(|import .*\bTimes\b|labels\.(time|event)\b|CENSORED") == []
