"""The same rows give the same predictions, whatever else is in the file and in whichever type they arrive."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from click.testing import CliRunner
from command_line import error, run
from direct_federation import DirectFederation
from table_files import parquet, workbook

from relayforest import load
from relayforest.cli import main
from relayforest.data.conventions import Convention, shown_by
from relayforest.data.options import ReadOptions
from relayforest.errors import RelayForestError
from relayforest.protocol.policy import Policy

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
DOSES = np.linspace(0.5, 9.4, 90).round(3)


def table(cells, header="v", delimiter=",", labels=None):
    labels = ["no"] * len(cells) if labels is None else np.where(labels, "yes", "no")
    return f"{header}{delimiter}y\n" + "".join(f'"{a}"{delimiter}{b}\n' for a, b in zip(cells, labels, strict=True))


def with_commas(values):
    return [f"{value:.3f}".replace(".", ",") for value in values]


COMMAS = table(with_commas(DOSES), labels=DOSES > 5)
THOUSANDS = table([f"{round(value * 1000):,}" for value in DOSES], labels=DOSES > 5)
POINTS = table(DOSES, labels=DOSES > 5)
CODED = table([*DOSES, *[-999] * 20], labels=[*(DOSES > 5), *[True] * 20])


@pytest.fixture
def trained(write, tmp_path):
    def trained(*contents, options=("--preset", "classic")):
        paths = [str(write(content, f"site{at}.dat")) for at, content in enumerate(contents)]
        model = str(tmp_path / "m.forest")
        run("train", *paths, "--label", "y", "--trees", "5", "--seed", "0", "-o", model, *options)

        def predict(content, *options):
            result = CliRunner().invoke(main, ["predict", model, str(write(content, "new.dat")), *options])
            return (
                pl.read_csv(io.StringIO(result.stdout))["prediction"].to_list()
                if not result.exit_code
                else result.stderr
            )

        predict.model = load(model)
        return predict

    return trained


@pytest.mark.parametrize("options", [("--preset", "classic"), ("--exact",), ()])
@pytest.mark.parametrize("n_sites", [1, 3])
def test_a_short_file_is_read_as_the_training_files_were(trained, options, n_sites):
    predict = trained(*[COMMAS + COMMAS.split("\n", 1)[1] * 5] * n_sites, options=options)
    assert predict(table(["2,510", "8,340"])) == ["no", "yes"]


def test_other_rows_can_stop_a_prediction_but_not_change_it(trained):
    predict = trained(THOUSANDS)
    assert predict(table(["8,340"])) == predict(table(["8,340"], delimiter=";")) == ["yes"]
    assert "line 3, column 'v': this cell is not written as the model expects" in predict(table(["8,340", "0,5"]))
    assert predict(table(["8,340", "0,5"]), "--decimal", "comma") == ["no", "no"]


def test_a_mark_that_training_never_showed_is_not_guessed(trained):
    predict = trained(POINTS)
    assert "line 2, column 'v': nothing in the file settles it" in predict(table(["2,510"]))
    assert predict(table(["2,510", "8,5"], delimiter=";")) == predict(table(["2.510", "8.5"])) == ["no", "yes"]


def test_where_sites_differed_a_cell_in_doubt_stops_the_prediction(trained):
    predict = trained(COMMAS, THOUSANDS, POINTS)
    assert "the training files differed" in predict(table(["2,510"]))
    assert predict(table(["2,510"]), "--decimal", "comma") == predict(table(["2.510"])) == ["no"]


@pytest.mark.parametrize(
    ("form", "options"), [("%d/%m/%Y", ()), ("%m/%d/%Y", ()), ("%y/%m/%d", ("--date-order", "ymd"))]
)
def test_the_order_of_dates_is_kept(trained, form, options):
    days = [dt.date(2020, 1, 1) + dt.timedelta(4 * at) for at in range(90)]
    content = table([day.strftime(form) for day in days], labels=[day.month > 6 for day in days])
    predict, new = (
        trained(content, options=("--preset", "classic", *options)),
        [dt.date(2020, 2, 11), dt.date(2020, 11, 2)],
    )
    texts = [day.strftime(form) for day in new]
    assert predict(table(texts)) == predict(table([43872, 44137])) == predict(table(new)) == ["no", "yes"]
    for column in texts, new, pd.to_datetime(new), [43872, 44137]:
        assert predict.model.predict(pd.DataFrame({"v": column})).tolist() == ["no", "yes"]


def test_the_options_for_missing_values_are_kept(trained):
    predict = trained(CODED, options=("--preset", "classic", "--missing", "-999", "--missing", "lost"))
    assert predict(table(["-999.0", "lost", "-998"])) == ["yes", "yes", "no"]
    assert predict(parquet(pl.DataFrame({"v": [-999, -998]}))) == ["yes", "no"]
    assert predict.model.predict(np.array([[-999], [-998]])).tolist() == ["yes", "no"]
    assert predict(table(["-999"]), "--not-missing", "-999") == ["no"]
    predict = trained(table(["NA", "ZA", ""] * 20, labels=[1, 0, 0] * 20), options=("--not-missing", "NA"))
    assert predict(table(["NA", ""])) == ["yes", "no"]


def sav(tmp_path, frame, **about):
    pyreadstat.write_sav(pd.DataFrame(frame), tmp_path / "t.sav", **about)
    return (tmp_path / "t.sav").read_bytes()


def test_a_code_that_only_some_sites_called_missing_is_not_guessed(trained, tmp_path):
    frame = {"v": [*DOSES, *[99] * 20], "y": ["no"] * 90 + ["yes"] * 20}
    predict = trained(sav(tmp_path, frame, missing_ranges={"v": [99]}), POINTS)
    assert "at some training sites only" in predict(table([1, 99]))
    assert predict(table([99]), "--missing", "99") == predict(table([""]))


def test_value_labels_hold_for_the_same_codes_in_another_format(trained, tmp_path):
    frame = {"v": [1, 2, 9] * 20, "y": ["no", "yes", "yes"] * 20}
    content = sav(tmp_path, frame, variable_value_labels={"v": {1: "male", 2: "female"}}, missing_ranges={"v": [9]})
    predict = trained(content)
    assert predict(table([1, 2, 9, "male"])) == ["no", "yes", "yes", "no"]
    assert predict.model.predict(pd.DataFrame({"v": [1, 2]})).tolist() == ["no", "yes"]
    assert trained(table(frame["v"], labels=[0, 1, 1] * 20))(content)[:2] == ["no", "yes"]


def test_a_unit_is_kept(trained):
    predict = trained(table([f"{value * 10:.1f}%" for value in DOSES], labels=DOSES > 5))
    assert predict(table(["12%", "0.8"])) == ["no", "yes"]
    assert "another unit than in training" in predict(table(["12"]))


@pytest.mark.parametrize(
    ("levels", "typed"),
    [
        (["007", "010"], [7, 10]),
        (["TRUE", "FALSE"], [True, False]),
        (["1", "0"], [True, False]),
        (["250.00", "250.10"], [250.0, 250.1]),
        (["2020-01-01", "2021-01-01"], [dt.datetime(2020, 1, 1), dt.datetime(2021, 1, 1)]),
    ],
)
def test_a_level_is_the_same_in_whichever_type_it_arrives(trained, levels, typed):
    predict = trained(table(levels * 20, labels=[0, 1] * 20), options=("--preset", "classic", "--categorical", "v"))
    book = workbook(one={"A1": ["v"], "A2": typed[:1], "A3": typed[1:]})
    assert predict(table(levels)) == predict(parquet(pl.DataFrame({"v": typed}))) == predict(book) == ["no", "yes"]
    for column in levels, typed:
        assert predict.model.predict(pd.DataFrame({"v": column})).tolist() == ["no", "yes"]


@pytest.mark.parametrize("column", [["2,510", "8,340"], pd.Categorical([2.51, 8.34]), ["2.51", " 8.34"]])
def test_numbers_may_arrive_as_text(trained, column):
    predict = trained(COMMAS)
    assert predict.model.predict(pd.DataFrame({"v": column})).tolist() == ["no", "yes"]


def test_codes_that_were_kept_apart_stay_apart(trained):
    content = table(["250", "250.0", "401.9"] * 20, labels=[0, 1, 0] * 20)
    predict = trained(content, options=("--preset", "classic", "--categorical", "v"))
    assert predict(table(["250.0"])) + predict(table(["250"])) == ["yes", "no"]


def test_with_epsilon_no_cell_decides_how_another_is_read(write, tmp_path):
    command = "train", str(write(COMMAS)), "--label", "y", "--epsilon", "5", "--trees", "2", "-o", str(tmp_path / "m")
    assert "Give --decimal" in error(*command)
    run(*command, "--decimal", "comma")
    assert load(tmp_path / "m").forest_.trained.conventions.meanings("mark", "v")[","] == {"comma"}


def test_only_what_meets_the_floor_leaves_a_site(read):
    found = read('a,b,c\n"1,5","1,5","1,5"\n2,"2,5","2,5"\n', missing=("-9",)).conventions
    assert shown_by(found, 2, ["A", "B"]).known == (
        ("mark", "b", ",", "comma"),
        Convention("word", "", "-9", "missing"),
    )


@pytest.mark.parametrize("exact", [True, False])
def test_real_sites_pass_their_conventions_to_the_model(tmp_path, exact):
    federation = DirectFederation(tmp_path)
    for name, content in zip("abc", [COMMAS, COMMAS, POINTS], strict=True):
        federation.files[name].write_text(content + content.split("\n", 1)[1] * 3)
        federation.start(name, policy=Policy(exact=exact), reading=ReadOptions(missing=("-9",)), label="y")
    known = federation.train(label="y", exact=exact).trained.conventions
    assert known.meanings("mark", "v") == {",": {"comma"}, ".": {"point"}}
    assert known.meanings("word", "v") == {"-9": {"missing"}}


def test_only_a_sites_operator_learns_which_cell_is_odd(tmp_path):
    federation = DirectFederation(tmp_path)
    for name in "abc":
        federation.files[name].write_text(THOUSANDS.replace('"500"', '"2,5"') if name == "b" else THOUSANDS)
        federation.start(name, label="y")
    with pytest.raises(RelayForestError) as caught:
        federation.train(label="y", exact=False)
    assert "line 2, column 'v'" in " ".join(federation.heard)
    assert "line 2" not in str(caught.value)
