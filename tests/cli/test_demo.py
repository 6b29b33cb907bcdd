import polars as pl
from command_line import csv_rows, error, run, summary

from relayforest.forest.file import fingerprint, read_forest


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


def test_the_demo_keeps_a_users_file_of_the_same_name(tmp_path):
    (tmp_path / "test.csv").write_text("my,rows\n")
    assert "test.csv is not from a demo" in error("demo", "-o", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my,rows\n"]
