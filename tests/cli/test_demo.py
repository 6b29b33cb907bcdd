import re
from pathlib import Path

import polars as pl
import pytest
from command_line import csv_rows, error, run, summary

from relayforest.forest.file import fingerprint, read_forest
from relayforest.report.calculator import page
from relayforest.research.stroke import SITE_FILES, study_files

PAGES = "cohort", "report", "calculator"
TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")


def test_the_federation_beats_every_site_and_its_files_give_the_same_model(tmp_path):
    folder = tmp_path / "new" / "demo"
    *alone, federation, exact, central = summary("demo", "--seed", 3, "-o", folder)["results"]
    assert len(alone) == 4
    assert max(site["accuracy"] for site in alone) < exact["accuracy"] > central["accuracy"] - 0.03
    assert exact["accuracy"] > federation["accuracy"] > sum(site["accuracy"] for site in alone) / 4
    assert [read_forest(folder / name).record.exact for name in ("model.forest", "exact.forest")] == [False, True]

    rows = csv_rows(run("predict", folder / "model.forest", folder / "test.csv", "--keep", "digit").stdout)
    assert sum(row["digit"] == row["prediction"] for row in rows) / len(rows) == federation["accuracy"]

    sites = [folder / f"{name}.csv" for name in ("north", "south", "east", "west")]
    assert sum(pl.read_csv(path).height for path in sites) + len(rows) == 1797
    run("train", *sites, "--label", "digit", "--seed", 3, "-o", tmp_path / "m.forest")
    assert fingerprint(read_forest(tmp_path / "m.forest")) == fingerprint(read_forest(folder / "model.forest"))


def test_the_demo_leads_with_the_three_pages_of_its_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("demo", "-o", "-like an option")
    assert re.findall(r"-like an option.study.(\w+)\.html", result.stdout.split("digits")[0]) == list(PAGES)
    assert ("Table 1" in result.stdout, result.stderr) == (False, "")
    pages = {name: Path(f"-like an option/study/{name}.html").read_text("utf-8") for name in PAGES}
    assert "Table 1" in pages["cohort"]
    assert all(text in pages["report"] for text in ("odds ratios", "than logistic regression", "the existing score"))
    assert "rcs(pressure, 4)" in pages["calculator"]


def test_a_second_demo_has_the_same_patients_and_new_secret_noise(tmp_path):
    def demo():
        paths = {name: Path(path) for name, path in summary("demo", "--seed", 3, "-o", tmp_path)["study"].items()}
        assert "Privacy guarantee: epsilon" in paths["cohort"].read_text("utf-8")
        assert summary("export", paths["model"], "-o", tmp_path / "c.html")["private"]
        rows = [(tmp_path / "study" / name).read_bytes() for name in SITE_FILES]
        return rows, paths["cohort"].read_bytes(), fingerprint(read_forest(paths["model"]))

    assert [first == second for first, second in zip(demo(), demo(), strict=True)] == [True, False, False]


@pytest.mark.parametrize("name", ["test.csv", "study/north.csv", "study/study.toml", "study/report.html"])
def test_the_demo_keeps_a_users_file_of_the_same_name(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("my,rows\n")
    assert f"{tmp_path / name} is not from a demo" in error("demo", "-o", tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["my,rows\n"]


def test_an_interrupted_demo_runs_again_but_keeps_a_study_that_was_edited(tmp_path, monkeypatch):
    def interrupt(*arguments, **named):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(page, "write_calculator", interrupt)
        run("demo", "-o", tmp_path, status=130)
    run("demo", "-o", tmp_path)
    study = tmp_path / "study/study.toml"
    study.write_bytes(edited := study.read_bytes().replace(b"rcs(pressure, 4)", b"pressure"))
    assert "was changed since" in error("demo", "-o", tmp_path)
    assert study.read_bytes() == edited


def test_the_tutorial_quotes_the_demos_study():
    study = study_files()["study.toml"].decode().replace("\r\n", "\n")
    quotes = re.findall(r"(?s)```toml\n(.*?)```", TUTORIAL)
    assert quotes
    assert [quote for quote in quotes if quote not in study] == []
