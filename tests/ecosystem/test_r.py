"""The manual's function for R, on data frames as R has them."""

import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from command_line import run

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
PAGE = (Path(__file__).parents[2] / "docs/other-tools.md").read_text("utf-8")
RECIPE = re.search(r"(?s)```r\n(.*?)```", PAGE)[1]


def from_r(folder, frame, model, *options):
    """What the function returns for this R expression, with each column's type."""
    program = folder / "relay forest"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m relayforest "$@"\n')
    program.chmod(0o700)
    (folder / "recipe.R").write_text(f"""{RECIPE}
        given <- commandArgs(TRUE)
        found <- predict_forest(given[2], {frame}, given[-(1:2)], program = given[1])
        names(found) <- paste(names(found), ifelse(sapply(found, is.numeric), "number", "text"))
        write.csv(found, row.names = FALSE)""")
    command = ["Rscript", folder / "recipe.R", program, model, *options]
    return read(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout)


def read(text):
    return pd.read_csv(io.StringIO(text), dtype={"prediction text": str})


@pytest.mark.parametrize(("name", "options"), [("number", []), ("competing causes", ["--at", "30,365"])])
def test_factors_dates_and_missing_values_predict_as_in_a_file(trained, name, options, tmp_path):
    rows = pd.read_csv(trained / "rows.csv")[:30].reindex([0, -1, *range(1, 30)])  # the second row is all NA
    rows.assign(keep=1).to_csv(tmp_path / "rows.csv", index=False)
    frame = """transform(
        read.csv("rows.csv", na.strings = "")[5:1], day = as.Date(day), ward = factor(ward), grade = factor(grade))"""
    found = from_r(tmp_path, frame, trained / f"{name}.forest", *options)
    expected = read(run("predict", trained / f"{name}.forest", tmp_path / "rows.csv", *options).stdout)
    assert len(found) == 31
    pd.testing.assert_frame_equal(found, expected.add_suffix(" number"))


def test_a_model_of_a_file_in_other_conventions_reads_rs_and_its_classes_stay_text(tmp_path):
    lines = [f"{dose},510;{ward};{day}/01/2020;{'F' if dose + (ward == 100000) * 9 + day > 22 else '01'}"
             for dose in range(1, 9) for ward in (100000, 7) for day in range(3, 28, 3)]  # fmt: skip
    (tmp_path / "t.csv").write_text("\n".join(["dose;ward;day;outcome", *lines]))
    options = "--label", "outcome", "--categorical", "ward", "--decimal", "comma", "--seed", 0
    run("train", tmp_path / "t.csv", *options, "-o", tmp_path / "m.forest")
    frame = 'data.frame(dose = c(1.51, 2.511), ward = c(7, 1e5), day = as.Date(c("2020-01-03", "2020-01-18")))'
    (tmp_path / "new.csv").write_text("dose;ward;day\n1,510;7;03/01/2020\n2,511;100000;18/01/2020\n")
    found = from_r(tmp_path, frame, tmp_path / "m.forest")
    assert found["prediction text"].tolist() == ["01", "F"]
    expected = read(run("predict", tmp_path / "m.forest", tmp_path / "new.csv", "--decimal", "comma").stdout)
    assert found["p_F number"].tolist() == pytest.approx(expected["p_F"].tolist())
