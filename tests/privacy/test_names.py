"""With noise, a level is declared or paid for, and whoever holds the rows is told what is withheld."""

import warnings

import numpy as np
import pandas as pd
import pytest
from command_line import run, summary
from direct_federation import DirectFederation, write_patients
from guarded_sites import dealt, patients
from network_support import make_kits
from sklearn.metrics import roc_auc_score

from relayforest import RelayForestClassifier, RelayForestSurvival
from relayforest.data.frames import as_column, as_table
from relayforest.data.rows import Rows
from relayforest.errors import Notice
from relayforest.estimators.inputs import training_set
from relayforest.forest.file import to_bytes
from relayforest.research.leaks import trainer
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.study.public import PublicSchema

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

X, Y = patients(3000)
PLACES = np.arange(3000)


def levels(forest, name="ward"):
    return forest.schema.features[forest.schema.names.index(name)].levels


def notices(fit):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = fit()
    return result, "\n".join(str(one.message) for one in caught if one.category is Notice)


@pytest.mark.parametrize("ids", [None, PLACES // 3], ids=["three people", "three visits"])
def test_no_value_that_three_rows_share_reaches_a_default_model(ids):
    frame = X.assign(contact=[f"person{place // 3}@example.org" for place in PLACES])
    forest = RelayForestClassifier(2).fit(frame, Y, sites=PLACES // 1000, ids=ids).forest_
    assert (levels(forest, "contact"), levels(forest)) == ((), ("east", "north", "west"))
    assert b"example.org" not in to_bytes(forest)
    assert forest.record.levels_paid


@pytest.mark.parametrize("epsilon", [None, 3, 8])
@pytest.mark.parametrize("names_by_site", [False, True])
def test_common_levels_are_named_whatever_was_paid_for_before(epsilon, names_by_site):
    """Only people who can pay in full are counted, so no earlier step may cost more than was planned."""
    data = training_set(X, Y, PLACES % 2)
    forest = train(data.by_site(), Settings(1, epsilon=epsilon), data.given, names_by_site=names_by_site)
    assert levels(forest) == ("east", "north", "west")


def test_a_simulation_selects_on_the_pooled_count_unless_it_follows_real_sites():
    frame = X.assign(ward=np.where(PLACES < 80, "isolation", X.ward))
    data = training_set(frame, Y, PLACES % 40)
    assert "isolation" in levels(train(data.by_site(), Settings(1), data.given))
    forest, said = notices(lambda: train(data.by_site(), Settings(1), data.given, names_by_site=True))
    assert levels(forest) == ("east", "north", "west")
    assert "'ward': 'isolation'" in said
    assert "`levels` under [columns.NAME]" in said


def test_compare_and_audit_follow_real_sites(tmp_path):
    """The level that matters has two people at each of forty sites. Unnamed, it passes for one of 1,500 others."""
    rare, others = PLACES < 80, np.where(PLACES % 2, "east", (PLACES // 4).astype(str).astype(object) + "w")
    frame = X.assign(ward=np.where(rare, "isolation", others))
    frame.assign(site=PLACES % 40, y=rare).to_csv(tmp_path / "t.csv", index=False)
    shown = summary(
        "compare", tmp_path / "t.csv", "--label", "y", "--site-column", "site", "--trees", 1, "--repeats", 1
    )
    areas = {one["method"]: one["auc"] for one in shown}
    assert areas["default"] < 0.9 < areas["central"]
    data = training_set(frame, rare, PLACES % 40)
    audited = trainer(Settings(1), data.given)(data.by_site(), data.rows, 0).predictions[:, 1]
    trained = train(data.by_site(), Settings(1), data.given).predict(data.rows.features)[:, 1]
    assert roc_auc_score(rare, audited) < 0.9 < roc_auc_score(rare, trained)


def test_spellings_are_one_level_between_sites_and_two_within_one():
    def named(*sites):
        labels = as_column(np.arange(800) % 2, "y").as_levels()
        parts = {str(at): Rows(as_table(pd.DataFrame({"ward": own * 400})), labels) for at, own in enumerate(sites)}
        return levels(train(parts, Settings(1), PublicSchema()))

    assert named(["east", "west"], ["EAST", "WEST"], ["east", "west"]) == ("east", "west")
    assert named(["AA", "Aa"], ["AA", "AA"]) == ("AA", "Aa")


def test_a_declared_level_is_named_however_rare_and_costs_nothing(tmp_path):
    (tmp_path / "study.toml").write_text('label = "y"\ncolumns.ward.levels = ["east", "north", "west", "isolation"]')
    frame = X.assign(ward=np.where(PLACES < 2, "isolation", X.ward))
    model = RelayForestClassifier(1, study=tmp_path / "study.toml").fit(frame, pd.Series(Y, name="y"), sites=PLACES % 3)
    assert "isolation" in levels(model.forest_)
    assert "names" not in model.forest_.record.spent


def test_in_a_simulation_the_floor_for_a_class_is_on_the_pooled_count():
    y = np.where(PLACES < 60, "rare", np.where(PLACES < 62, "rarer", Y))
    model, said = notices(lambda: RelayForestClassifier(1).fit(X, y, sites=PLACES % 40))
    assert model.classes_.tolist() == ["ill", "rare", "well"]
    assert "lacks the classes 'rarer'" in said


@pytest.mark.parametrize("epsilon", [None, 8.0])
def test_a_class_or_cause_that_is_dropped_gets_a_notice(epsilon):
    parts, given = dealt(X, np.where(PLACES < 2, "rare", Y), 3)
    assert "lacks the classes 'rare'" in notices(lambda: train(parts, Settings(1, epsilon=epsilon), given))[1]
    y = pd.DataFrame({"time": X.age, "event": np.where(PLACES < 2, 2, PLACES % 2)})
    model = RelayForestSurvival(1, epsilon=epsilon)
    assert "lacks the causes '2'" in notices(lambda: model.fit(X, y, sites=PLACES % 3))[1]


def test_a_real_site_is_told_what_it_withheld_and_the_coordinator_is_not(tmp_path):
    federation = DirectFederation(tmp_path)
    federation.files["a"].write_text(federation.files["a"].read_text() + "50,isolation,1,yes\n" * 4 + "50,east,1,odd\n")
    coordinator = federation.coordinator(exact=False)
    forest, said = notices(lambda: coordinator.compute(federation))
    assert "isolation" not in said
    _, said = notices(lambda: coordinator.hand_over(federation, forest))
    assert "'ward': 'isolation'" in said
    assert "lacks the classes 'odd'" in said


def test_check_shows_all_that_stands_outside_the_guarantee(tmp_path):
    table = pd.read_csv(write_patients(tmp_path / "a.csv", 0, 600)).assign(patient_id=np.arange(600) // 2)
    table.loc[:9, "ward"], table.loc[0, "outcome"] = "isolation", "odd"
    table.assign(visits=table.visits + 1).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    check = "site", make_kits(tmp_path / "kits", "ab") / "a", tmp_path / "a.csv", "--check", "--folder", tmp_path
    check += "--label", "outcome", "--weight-column", "visits"
    shown = summary(*check)
    assert (shown["id_column"], shown["people"], shown["largest_weight"]) == ("patient_id", 300, 9)
    assert (shown["classes"], shown["classes_withheld"]) == (["no", "yes"], ["odd"])
    assert [(one["name"], one["kind"], one["withheld"]) for one in shown["columns"]] == [
        ("age", "number", []),
        ("ward", "text", ["isolation"]),
    ]
    text = " ".join(run(*check, "--verbose").stdout.split())
    assert all(part in text for part in ("(withheld: isolation)", "decimal comma", "`levels` under [columns.NAME]"))
    assert summary(*check, "--allow-exact")["columns"][1]["levels"] == ["east", "isolation", "north", "west"]
    assert not shown["settled_by_cells"]

    table.assign(age=["1,234"] * 100 + ["2,5"] * 500, visits=1).to_csv(tmp_path / "a.csv", index=False)
    assert summary(*check)["settled_by_cells"]
    assert not summary(*check, "--decimal", "comma")["settled_by_cells"]
