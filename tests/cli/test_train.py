import gzip
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from command_line import error, run, summary

from relayforest import RelayForestClassifier, load
from relayforest.cli import main
from relayforest.forest.file import fingerprint, read_forest
from relayforest.settings import DESCRIBED, Settings, preset
from relayforest.tables.training_files import site_names

pytestmark = pytest.mark.usefixtures("wards")
WARDS = "a.csv", "b.csv", "c.csv"
REST = "--label", "ill", "--trees", 5, "--seed", 1, "-o", "m.forest"


def trained(*arguments):
    run("train", *REST, *arguments)
    return read_forest("m.forest")


def add_column(name, values, *paths):
    for path in paths:
        table = pl.read_csv(path)
        table.with_columns(pl.Series(name, values(table))).write_csv(path)


def test_files_in_any_order_a_site_column_and_the_library_give_one_model():
    table = pl.read_csv("all.csv")
    library = RelayForestClassifier(5, random_state=1).fit(table.drop("ill", "ward"), table["ill"], sites=table["ward"])
    forests = trained(*WARDS), trained(*WARDS[::-1], "--jobs", 1), trained("all.csv", "--site-column", "ward")
    assert len({fingerprint(forest) for forest in forests}) == 1
    assert forests[0].n_sites == 3
    np.testing.assert_array_equal(load("m.forest").predict_proba(table), library.predict_proba(table))


def test_every_setting_has_an_option():
    shown = run("train", "--help").stdout
    assert [name for name, one in DESCRIBED.items() if one.flags.split()[0].split("/")[0] not in shown] == []


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ("", {}),
        ("--max-features all --max-depth 4", {"max_features": None, "max_depth": 4}),
        ("--max-features 1.0 --max-samples 20", {"max_features": 1.0, "max_samples": 20}),
        ("--no-bootstrap --no-deflate --floor 5", {"bootstrap": False, "deflate": False, "min_samples_leaf": 5}),
        ("--class-weight yes=5,no=0.5", {"class_weight": {"yes": 5, "no": 0.5}}),
        ("--class-weight Balanced --selector GINI", {"class_weight": "balanced", "selector": "gini"}),
        ("--exact --positive no", {"exact": True, "positive": "no"}),
        ("--epsilon 20 --delta 1e-7", {"epsilon": 20, "delta": 1e-7}),
        ("--preset classic", preset("classic")),
        ("--preset classic --deflate", preset("classic", deflate=True)),
    ],
)
def test_options_become_settings(options, changes):
    assert trained(*WARDS, *options.split()).settings == replace(Settings(5, random_state=1), **changes)


def test_a_class_weight_may_name_a_class_with_an_equals_sign():
    Path("t.csv").write_text("x,ill\n1,<=50K\n2,>50K\n")
    assert trained("t.csv", "--class-weight", "<=50K=1, >50K=3").settings.class_weight == {"<=50K": 1, ">50K": 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.csv --trees -1", "--trees must be a whole number from 0 to 100,000"),
        ("a.csv --trees 100001", "--trees must be"),
        ("a.csv --max-depth deep", "--max-depth must be"),
        ("a.csv --label sick", "a.csv has no column 'sick'"),
        ("a.csv --site-column ill", "only one of the label"),
        ("a.csv --weight-column sex", "column 'sex'"),
        ("a.csv ./a.csv", "given twice"),
        ("a.csv gone.csv", "gone.csv: No such file"),
        ("a.csv -o a.csv", "also an input"),
        ("a.csv -o -", "cannot go to standard output"),
        ("a.csv --drop dose,noise,sex", "no column left to learn from"),
        ("a.csv -o gone/m.forest", "no such folder"),
        ("a.csv b.csv --site-column sex", "b.csv has a site that an earlier file has"),
        (" ".join(f"{site}.csv" for site in range(1001)), "1,001 sites; the limit is 1,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_and_the_old_model_stays(arguments, message):
    Path("m.forest").write_text("old")
    assert message in error("train", *REST, *arguments.split())
    assert Path("m.forest").read_text() == "old"


def test_a_site_is_named_after_its_file():
    assert site_names(["x/a.csv.gz", "processed.va.data", "n/d.csv", "s/d.csv"]) == ["a", "processed.va", "n/d", "s/d"]
    assert len(set(site_names(["d.csv", "d.xlsx", "p/n/e.csv", "q/n/e.csv"]))) == 4


def test_files_with_one_name_are_different_sites():
    for ward in "abc":
        Path(ward).mkdir()
        shutil.copy(f"{ward}.csv", f"{ward}/data.csv")
    nested = trained("a/data.csv", "b/data.csv", "c/data.csv", "--preset", "classic")
    assert fingerprint(nested) == fingerprint(trained(*WARDS, "--preset", "classic"))


def test_standard_input_and_other_formats_give_the_same_model():
    expected = fingerprint(trained("a.csv"))
    pl.read_csv("a.csv").write_parquet("a.parquet")
    pl.read_csv("a.csv").write_excel("a.xlsx")
    assert {fingerprint(trained(path)) for path in ("a.parquet", "a.xlsx")} == {expected}
    run("train", "-", *REST, stdin=gzip.compress(Path("a.csv").read_bytes()))
    assert fingerprint(read_forest("m.forest")) == expected


def test_weights_are_on_one_scale_across_files_and_no_feature():
    add_column("w", lambda table: (table["dose"] % 3) * 1.5, *WARDS, "all.csv")
    by_file = trained(*WARDS, "--weight-column", "w", "--class-weight", "balanced")
    by_column = trained("all.csv", "--site-column", "ward", "--weight-column", "last", "--class-weight", "balanced")
    assert by_file.schema.names == ["dose", "noise", "sex"]
    assert fingerprint(by_file) == fingerprint(by_column)


def test_a_weight_of_zero_leaves_the_row_out():
    pl.read_csv("a.csv").filter(pl.col("sex") == "f").write_csv("f.csv")
    add_column("w", lambda table: (table["sex"] == "f").cast(int) * 2, "a.csv")
    assert fingerprint(trained("a.csv", "--weight-column", "w")) == fingerprint(trained("f.csv"))


def test_a_negative_weight_is_refused():
    add_column("w", lambda table: table["dose"] - 1, "a.csv")
    assert "Column 'w' of a.csv must hold a weight" in error("train", "a.csv", *REST, "--weight-column", "w")


def test_whole_number_labels_load_as_numbers():
    Path("t.csv").write_text("x,ill\n1,10\n2,2.0\n3,33\n")
    trained("t.csv")
    assert load("m.forest").classes_.tolist() == [2, 10, 33]


def test_train_and_describe_summarise_the_model():
    said = summary("train", *WARDS, *REST)
    assert (said["rows"], said["sites"], said["trees"], said["classes"]) == (240, 3, 5, ["no", "yes"])
    described = summary("describe", "m.forest")
    assert described["fingerprint"] == fingerprint(read_forest("m.forest"))
    assert described["columns"][2] == {"name": "sex", "kind": "text", "levels": ["f", "m"]}
    assert "f, m" in run("describe", "m.forest").stdout
    assert "a.csv is not a relayforest model" in error("describe", "a.csv")


def test_a_stray_letter_case_in_a_site_or_a_level_gives_the_clean_model():
    clean = fingerprint(trained("all.csv", "--site-column", "ward", "--exact"))
    Path("all.csv").write_text(Path("all.csv").read_text().replace(",b\n", ",B\n", 9).replace(",f,", ",F,", 2))
    assert fingerprint(trained("all.csv", "--site-column", "ward", "--exact")) == clean


@pytest.mark.parametrize(("old", "new", "count", "column"), [(",f,", ",F,", 3, "sex"), (",yes", ",Yes", 1, "ill")])
def test_spellings_that_are_kept_apart_get_a_notice(old, new, count, column):
    Path("a.csv").write_text(Path("a.csv").read_text().replace(old, new, count))
    assert f"a.csv, column {column!r}: texts that differ only in case" in run("train", "a.csv", *REST).stderr


def test_a_name_that_the_terminal_cannot_show_is_spelled_out():
    Path("t.csv").write_text("x,ill\n1,是\n2,否\n", "utf-8")
    result = CliRunner(charset="cp1252").invoke(main, ["train", "t.csv", *map(str, REST)], catch_exceptions=False)
    assert "\\u662f" in result.stdout


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_a_site_without_rows_is_left_out_of_a_weighted_fit():
    add_column("w", lambda table: table["dose"] % 3 + 1, *WARDS)
    pl.read_csv("a.csv").clear().write_csv("none.csv")
    assert trained(*WARDS, "none.csv", "--weight-column", "w").n_sites == len(WARDS)
