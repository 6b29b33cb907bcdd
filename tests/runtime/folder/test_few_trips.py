"""A whole job in a few trips."""

import pytest
from carried_federation import CarriedFederation
from command_line import summary
from direct_federation import write_patients

from relayforest.forest.file import read_forest
from relayforest.protocol.training.regression.sums import SumGradient, SumProducts

STUDY = """
label = "outcome"
features = ["age", "ward", "visits"]
[columns.outcome]
levels = ["no", "yes"]
[columns.age]
range = [0, 110]
[columns.ward]
levels = ["east", "north", "west"]
[columns.visits]
range = [0, 10]
"""


@pytest.mark.parametrize(("n_trips", "mode"), [(4, ()), (4, ("--exact",)), (7, ()), (8, ())])
def test_a_job_takes_its_exchanges_and_the_delivery(tmp_path, n_trips, mode):
    """Though the sites have test rows, which a full job would score."""
    (study := tmp_path / "study.toml").write_text(STUDY)
    job = "--study", study, "--trees", 10, "--exchanges", n_trips, *mode
    terms = "--study", study, "--allow-exact", "--test", write_patients(tmp_path / "test.csv", 9)
    federation = CarriedFederation(tmp_path, job, terms, n_rows=1000)
    federation.finish()
    assert federation.trips == n_trips
    assert len(list(federation.folder("a").glob("*-answer-from-a.sealed"))) == n_trips
    assert read_forest(federation.model("a")).record.masked


def test_a_job_without_a_study_can_be_put_right_and_inspect_names_both_of_two_sums(tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY)
    federation = CarriedFederation(tmp_path, ("--label", "outcome", "--exchanges", 4), ("--study", study))
    assert "Give a study file" in federation.step("coordinator", status=1)["said"]
    federation.job = (*federation.job, "--study", study)
    federation.trip()
    federation.trip()
    (answer,) = federation.folder("a").glob("*-02-answer*")
    shown = summary("inspect", answer, "--kit", federation.kits / "a")["discloses"]
    assert SumProducts.discloses in shown
    assert SumGradient.discloses in shown


def test_validation_in_too_few_exchanges_is_refused_before_any_trip(tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY)
    federation = CarriedFederation(tmp_path, ("--study", study, "--exchanges", 4, "--validate", "kfold:3"))
    assert "needs at least 6" in federation.step("coordinator", status=1)["said"]
    assert not list(federation.folder("coordinator").iterdir())
