import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import csv_rows, error, run

from relayforest import RelayForestClassifier, load
from relayforest.io import delimited


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    monkeypatch.setattr("relayforest.io.file._CHUNK_CELLS", 100)


def predicted(model, text, *options):
    return [row["prediction"] for row in csv_rows(run("predict", model, "-", *options, stdin=text).stdout)]


@pytest.mark.usefixtures("small_chunks")
def test_chunks_give_the_predictions_of_the_library(model):
    run("predict", model, "all.csv", "-o", "out.csv")
    table, written = pl.read_csv("all.csv"), pl.read_csv("out.csv")
    assert written.columns == ["prediction", "p_no", "p_yes"]
    assert written["prediction"].to_list() == load(model).predict(table).tolist()
    np.testing.assert_array_equal(written.drop("prediction").to_numpy(), load(model).predict_proba(table))
    assert run("predict", model, "all.csv").stdout == Path("out.csv").read_text()


@pytest.mark.usefixtures("small_chunks")
def test_one_notice_counts_the_unseen_levels_of_all_chunks(model):
    result = run("predict", model, "-", stdin="dose,noise,sex\n" + "1,0.5,x\n9,0.5,F\n9,0.5,f\n" * 300)
    assert len(csv_rows(result.stdout)) == 900
    assert result.stderr.count("Notice") == 1
    assert "300 in 'sex'" in result.stderr


@pytest.mark.usefixtures("small_chunks")
def test_an_error_in_a_late_chunk_leaves_the_old_output(model, wards):
    Path("new.csv").write_text("dose,noise,sex\n" + "1,0.5,f\n" * 400 + "high,0.5,f\n")
    Path("out.csv").write_text("old")
    assert "new.csv, line 402, column 'dose'" in error("predict", model, "new.csv", "-o", "out.csv")
    assert Path("out.csv").read_text() == "old"
    assert not list(wards.glob(".*"))


def test_kept_columns_are_copied_as_written_but_never_as_formulas(model):
    text = "ID;Sex;Noise;Dose\n007;F;0,5;0\n=cmd();m;0,5;11\n"
    rows = csv_rows(run("predict", model, "-", "--keep", "id", stdin=text).stdout)
    assert [list(row.values())[:2] for row in rows] == [["007", "no"], ["'=cmd()", "yes"]]


def test_a_file_without_rows_gives_a_header(model):
    assert run("predict", model, "-", stdin="dose,noise,sex\n").stdout == "prediction,p_no,p_yes\n"


def test_a_row_of_empty_cells_is_skipped_with_a_notice(model):
    result = run("predict", model, "-", stdin="dose,noise,sex\n1,0.5,f\n,,\n")
    assert len(csv_rows(result.stdout)) == 1
    assert "1 empty row(s)" in result.stderr


def test_mistakes_are_named(model):
    Path("new.csv").write_text("dose,noise,sex,prediction\n1,0.5,f,no\n")
    Path("short.csv").write_text("dose,sex,weight\n1,f,70\n")
    assert "column 'prediction' of their own" in error("predict", model, "new.csv", "--keep", "prediction")
    assert "short.csv has no column 'noise'" in error("predict", model, "short.csv")
    assert "also an input" in error("predict", model, "new.csv", "-o", "new.csv")
    assert "not a relayforest model" in error("predict", "new.csv", model)


def test_columns_go_by_position_where_the_file_has_no_names(model):
    assert predicted(model, "0,0.5,f\n11,0.5,m\n", "--no-header") == ["no", "yes"]
    assert predicted(model, "p1,0,0.5,f\np2,11,0.5,m\n", "--no-header", "--keep", "first") == ["no", "yes"]
    Path("wide.csv").write_text("0,0.5,f,no\n")
    assert "has 4 columns, and the model 3" in error("predict", model, "wide.csv", "--no-header")


def test_columns_go_by_position_where_the_model_has_no_names(wards):
    table = pl.read_csv("all.csv")
    RelayForestClassifier(5, random_state=0).fit(table["noise", "dose"].to_numpy(), table["ill"]).save("m.forest")
    assert predicted("m.forest", "a,b\n0.5,0\n0.5,11\n") == ["no", "yes"]


def test_a_model_from_a_file_without_a_header_takes_files_with_or_without_the_label(wards):
    pl.read_csv("all.csv")["ill", "noise", "dose"].write_csv("t.csv", include_header=False)
    run("train", "t.csv", "--no-header", "--label", "first", "--trees", 5, "--seed", 0, "-o", "m.forest")
    assert predicted("m.forest", "?,0.5,0\n?,0.5,11\n", "--no-header") == ["no", "yes"]
    assert predicted("m.forest", "0.5,0\n0.5,11\n", "--no-header") == ["no", "yes"]


@pytest.mark.parametrize(
    ("arguments", "too_heavy"),
    [("--help", {"numpy"}), ("train --help", {"numpy"}), ("predict m.forest a.csv", {"sklearn", "pandas", "rich"})],
)
def test_start_up_imports_only_what_the_command_needs(model, arguments, too_heavy):
    command = [sys.executable, "-X", "importtime", "-m", "relayforest", *arguments.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & too_heavy


def test_a_column_that_training_saw_only_as_filled_or_empty_takes_any_cells():
    flag = pl.Series([1.0, None] * 10)
    model = RelayForestClassifier(5, random_state=0).fit(pl.DataFrame({"flag": flag}), flag.is_null())
    assert model.predict(pl.DataFrame({"flag": ["x", None]})).tolist() == [False, True]


@pytest.mark.parametrize("files", [["a.csv"], ["a.csv", "b.csv", "c.csv"]])
def test_a_column_that_was_empty_in_training_may_hold_anything(wards, files):
    for name in files:
        pl.read_csv(name).with_columns(note=None).write_csv(name)
    run("train", *files, "--label", "ill", "-o", "m.forest")
    notes = pl.Series(["see GP", "12", "03/04/2020"] * 20)
    pl.read_csv("a.csv").with_columns(note=notes).write_csv("new.csv")
    for command in "predict", "evaluate":
        assert run(command, "m.forest", "new.csv").stdout == run(command, "m.forest", "a.csv").stdout


def test_a_column_of_one_number_or_none_is_still_read_as_numbers(wards):
    Path("ticks.csv").write_text("tick,ill\n" + "1,yes\n?,no\n" * 20)
    run("train", "ticks.csv", "--label", "ill", "--trees", 5, "-o", "m.forest")
    assert predicted("m.forest", "tick,other\n1,0\n-,0\n") == ["yes", "no"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [("- -o a.csv < a.csv", 1, "is also an input"), ("- <&-", 1, "is empty"), ("a.csv >&- 2>&-", 0, "")],
)
def test_redirected_and_closed_streams_lose_nothing(model, line, status, message):
    before = Path("a.csv").read_bytes()
    command = ["sh", "-c", f'"$0" -m relayforest predict m.forest {line}', sys.executable]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, Path("a.csv").read_bytes()) == (status, before)
    assert message in result.stderr


def peak_megabytes(*arguments):
    """Of a process that runs this command."""
    process = subprocess.Popen([sys.executable, "-m", "relayforest", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux does")
def test_memory_does_not_grow_with_rows_times_classes(wards):
    X = pl.DataFrame({"dose": np.arange(900) % 300})
    RelayForestClassifier(2, random_state=0).fit(X, "c" + X["dose"].cast(str)).save("m.forest")
    pl.DataFrame({"dose": np.arange(50_000) % 300}).write_csv("many.csv")  # their probabilities are 300 MB of text
    run("predict", "m.forest", "a.csv")  # so that nothing is left to compile
    assert peak_megabytes("predict", "m.forest", "many.csv") < peak_megabytes("predict", "m.forest", "a.csv") + 150


def test_a_class_name_cannot_command_the_terminal_and_stays_whole_in_a_file(wards):
    name = "\x1b]0;owned\x07\u202e\x9bill"
    table = pl.read_csv("all.csv")
    RelayForestClassifier(3, random_state=0).fit(table[["dose"]], table["ill"].replace("yes", name)).save("m.forest")
    for command in ["predict", "m.forest", "a.csv"], ["describe", "m.forest"], ["describe", "m.forest", "--json"]:
        printed = run(*command).stdout_bytes.decode()
        assert "owned" in printed
        assert printed.replace("\n", "").isprintable()
    run("predict", "m.forest", "a.csv", "-o", "out.csv")
    assert name in pl.read_csv("out.csv")["prediction"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_stopped_command_leaves_no_half_written_file(model, wards):
    command = [sys.executable, "-m", "relayforest", "predict", model, "-", "-o", "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"dose,noise,sex\n")
        while not list(wards.glob(".*.part")):
            process.stdin.write(b"1,0.5,f\n" * 10_000)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(wards.glob("*out.csv*"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output_is_one_plain_line(model):
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "relayforest", "predict", model, "a.csv"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert result.stderr.endswith("Error: standard output: No space left on device.\n")
    assert result.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux does")
def test_a_file_of_very_short_rows_takes_little_memory(wards):
    RelayForestClassifier(1, random_state=0).fit(pl.DataFrame({"dose": range(9)}), np.arange(9) > 4).save("m.forest")
    Path("many.csv").write_text("dose\n" + "1\n7\n" * 1_500_000)
    run("predict", "m.forest", "a.csv")
    assert peak_megabytes("predict", "m.forest", "many.csv") < peak_megabytes("predict", "m.forest", "a.csv") + 150
