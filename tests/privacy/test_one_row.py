"""In a job with noise, one row changes nothing that is not paid for: no other row's part, no refusal, no note."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from command_line import run
from direct_federation import write_patients
from guarded_sites import dealt, patients
from msgspec.structs import replace

from relayforest import RelayForestClassifier
from relayforest.data.frames import as_column, as_table
from relayforest.data.histogram import TARGET
from relayforest.data.rows import Rows
from relayforest.data.schema import Feature
from relayforest.data.table import Numbers
from relayforest.errors import DataError, Notice, ProtocolError
from relayforest.forest.file import read_forest
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget
from relayforest.protocol.policy import OWN_PROCESS, JobTerms, Policy
from relayforest.protocol.pool import POOL, PooledSite
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.schema.paid_names import SelectNames
from relayforest.protocol.schema.values import CountValues
from relayforest.protocol.site import Site
from relayforest.protocol.training.sums import CheckStep
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.study.folds import Fold, ValidationScheme
from relayforest.study.public import PublicSchema

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

BUDGET = Budget(8.0, 1e-6)
SIMULATED = JobTerms(("a", "b"), BUDGET, has_epsilon=True, design=ValidationScheme(2), simulated=True)


def rows_of(words, labels=None, **more):
    """A table of its own, as a site's file gives."""
    return Rows(as_table(pd.DataFrame({"word": words})), as_column(np.array(labels or words), "y"), **more)


def pooled(*parts, held_out=None):
    sites = [Site(name, rows, OWN_PROCESS, b"s", terms=SIMULATED) for name, rows in zip("ab", parts, strict=True)]
    return PooledSite([site.without(held_out) for site in sites], Account())


def test_one_rows_spelling_moves_no_other_row_of_the_pooled_site():
    request = CountValues(
        (Feature("word", "text", levels=("AA", "Aa")),), ("AA", "Aa"), 1.0, False, noise=None, largest=0, unit=1 / 64
    )
    for extra in 0, 1:
        site = pooled(rows_of(["AA"] * 50 + ["Aa"] * extra), rows_of(["Aa"] * 30))
        assert request.vector(site, 1.0, 0.0).tolist() == [0, 0, 50, 30 + extra, 50, 30 + extra, 0]


def test_with_epsilon_spellings_that_differ_between_files_do_not_pass_in_silence():
    parts = {"a": rows_of(["east", "west"] * 400), "b": rows_of(["EAST", "WEST"] * 400)}
    with pytest.raises(DataError, match="differ only in case"):
        train(parts, Settings(1, epsilon=8.0), PublicSchema())
    with pytest.warns(Notice, match="'word' differ only in case"):
        forest = train(parts, Settings(1, epsilon=8.0), PublicSchema(classes=("east", "west")))
    assert forest.record.shares == pytest.approx((0.5, 0.5), abs=0.05)


def test_a_person_whose_id_has_many_spellings_counts_once_for_a_name():
    ids = ["".join(c.upper() if n >> at & 1 else c for at, c in enumerate("abcdef")) for n in range(60)]
    one = rows_of(["alone"] * 60, ids=as_column(np.array(ids), "id"))
    assert pooled(one, rows_of(["many"] * 900)).answer(SelectNames(("word",), 1, Noise(1.0))).names == [["many"]]
    site = pooled(one, rows_of(["many"] * 900))
    site.answer(SelectNames(("word",), 1, Noise(100.0)))
    assert site.allowance.spent == pytest.approx(1 / (2 * 100.0**2))


def test_a_fold_without_the_heaviest_row_weighs_the_others_as_before():
    heavy, light = (rows_of(["x"] * 40, weights=np.append(first, np.ones(39))) for first in (4.0, 1.0))
    for index in 0, 1:
        assert np.median(pooled(heavy, light, held_out=Fold(index, 2)).row_factors) == 0.25


@pytest.mark.parametrize("share", [1e-9, 0.5])
def test_a_model_of_another_outcome_is_refused_whether_or_not_anyone_is_set_aside(share):
    parts, given = dealt(*patients(600), 3)
    asked = []
    train(parts, Settings(1), given, watch=lambda requests, _: asked.append(requests.get(POOL)))
    sums = (part for one in asked for part in getattr(getattr(one, "counts", None), "parts", ()))
    request = next(one for one in sums if isinstance(one, CheckStep))
    batch = dataclasses.replace(request.batch, plan=replace(request.batch.plan, set_aside=share))
    rows = parts["a"]._replace(labels=Numbers(np.arange(200.0)))
    with pytest.raises(ProtocolError, match="does not fit"):
        Site("a", rows, Policy(), b"s", terms=JobTerms(tuple(parts), BUDGET)).answer(replace(request, batch=batch))


def test_the_outcome_cannot_be_counted_as_text_in_the_place_of_another_column():
    features = Feature("age", "number", edges=np.array([1.0, 2.0])), Feature(TARGET, "text", levels=("x", "y"))
    with pytest.raises(ValueError, match="out of order"):
        CountValues(features, (), 999.0, False, noise=Noise(1.0), largest=1.0).check()


def test_a_default_model_keeps_no_count_of_the_rows_without_an_outcome(tmp_path):
    files = [write_patients(tmp_path / f"{seed}.csv", seed) for seed in range(3)]

    def sections():
        said = run("train", *files, "--label", "outcome", "--trees", 1, "-o", tmp_path / "m").stderr
        return set(read_forest(tmp_path / "m").sections), "1 row(s) have no outcome" in said

    before, _ = sections()
    files[0].write_text(files[0].read_text() + "50,east,1,\n")
    assert sections() == (before, True)


def test_an_estimator_keeps_no_trace_of_a_class_that_it_may_not_name():
    X, y = patients(600)
    y = np.append("a disease with a long name", y[1:])
    model = RelayForestClassifier(1).fit(X, y, sites=np.arange(600) % 3)
    assert (model.classes_.tolist(), model.classes_.dtype) == (["ill", "well"], np.dtype("U4"))
