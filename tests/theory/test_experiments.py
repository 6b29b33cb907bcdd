"""The command, and that the experiments can fail. CI runs all of them with `relayforest experiments --quick`."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from command_line import csv_rows, error, run, summary

from relayforest import theory
from relayforest.protocol.training import growth
from relayforest.research.experiments import EXPERIMENTS, bootstraps, perform, votes
from relayforest.research.experiments.estimates import Exact, Mean, Rate
from relayforest.research.experiments.findings import hope, near, within
from relayforest.research.experiments.lab import Lab


def contradicted(name):
    return [
        check.claim for check in perform(EXPERIMENTS[name], 0, quick=True).checks if check.verdict == "contradicted"
    ]


def train_with(monkeypatch, **forced):
    """Every forest gets these settings, whatever the experiment asks for."""
    fit = Lab.fit
    monkeypatch.setattr(Lab, "fit", lambda lab, *arguments, **changes: fit(lab, *arguments, **changes | forced))


def test_the_page_holds_each_figure_and_links_to_each_file(tmp_path):
    result = run("experiments", "order", "iris", "packing", "--quick", "-o", tmp_path / "new" / "folder")
    folder = tmp_path / "new" / "folder"
    page = (folder / "index.html").read_text("utf-8")
    assert "4 of 4 checks passed" in result.stdout
    assert "No statement is contradicted" in page
    assert set(re.findall(r'href="([^#"]+)"', page)) == {path.name for path in folder.iterdir()} - {"index.html"}
    for path in folder.glob("*.svg"):
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
        assert path.read_text("utf-8") in page
    shares = csv_rows((folder / "order-shares.csv").read_text())
    assert sum(float(row["Position 1"]) for row in shares) == pytest.approx(1)
    drawn = csv_rows((folder / "order-positions.csv").read_text())
    assert [row["Share of trees"] for row in drawn if row["Position"] == "1"][:4] == [
        row["Position 1"] for row in shares
    ]


def test_an_experiment_depends_on_the_seed_and_not_on_its_company(tmp_path):
    def checks(*arguments):
        return summary("experiments", "all-labels", *arguments, "--quick", "-o", tmp_path)["experiments"]["all-labels"]

    assert checks() == checks("resampling") != checks("--seed", 1)


def test_an_unknown_name_is_refused_before_anything_is_written(tmp_path):
    assert "no experiment 'ordre'. Choose from calibration, bias" in error("experiments", "ordre", "-o", tmp_path / "x")
    assert not (tmp_path / "x").exists()


def test_a_fixed_order_fails_the_command_and_the_page_says_so(monkeypatch, tmp_path):
    train_with(monkeypatch, order="fixed")
    assert "contradict the theory in: order." in error("experiments", "order", "packing", "--quick", "-o", tmp_path)
    assert "Contradicted: order" in (tmp_path / "index.html").read_text("utf-8")


def test_rotating_one_order_is_caught_though_its_shares_are_even(monkeypatch):
    monkeypatch.setattr(growth, "site_orders", lambda plan, trees: (trees[:, None] + np.arange(4)) % 4)
    claims = contradicted("order")
    assert "The share of each of the 24 orders" in claims
    assert "Each site's share of each position" not in claims


# Compiled kernels cannot be patched. Interpreted ones are slow, so this runs the experiment's check on fewer trials.
_RAW_CHI_SQUARE = """
import numpy as np
from relayforest.research.experiments import selection
from relayforest.research.experiments.lab import Lab
from relayforest.trees import split

split.wilson_hilferty = lambda statistic, freedom: statistic
choices = selection.useless_choices(Lab(np.random.default_rng(0), True), 300, "classic", **selection.NO_RESAMPLING)
print(selection.is_fair("", choices).verdict, "by feature", choices.value.argmax())
"""


def test_raw_chi_square_in_place_of_the_score_is_caught():
    result = subprocess.run(
        [sys.executable, "-c", _RAW_CHI_SQUARE],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "contradicted by feature 2\n", result.stderr  # the one with six levels


@pytest.mark.parametrize(
    ("name", "forced"),
    [
        ("informative", {"explore": 0.5}),
        ("majority", {"vote": "pooled"}),
        ("all-labels", {"vote": "pooled"}),
        ("consistency", {"vote": "pooled"}),
    ],
)
def test_a_setting_that_breaks_the_conditions_is_caught(monkeypatch, name, forced):
    train_with(monkeypatch, **forced)
    assert contradicted(name)


@pytest.mark.parametrize("name", ["convergence", "stability"])
def test_trees_that_copy_each_other_are_caught(monkeypatch, name):
    votes_of = votes.votes_of

    def in_runs_of_fifty(forest, X):
        each = votes_of(forest, X)
        return np.concatenate([np.repeat(each[:40], 50, axis=0), each[2000:]])

    monkeypatch.setattr(votes, "votes_of", in_runs_of_fifty)
    assert contradicted(name)


def test_marks_that_ignore_the_number_of_trees_are_caught(monkeypatch):
    def by_gap_alone(forest, voters, totals, confidence, n_voters):
        return np.diff(np.sort(totals)[:, -2:]).ravel() / n_voters > 0.05

    monkeypatch.setattr(votes, "settled_rows", by_gap_alone)
    assert contradicted("settling")


def test_a_second_bootstrap_of_another_size_is_caught(monkeypatch):
    draw = bootstraps.root_resamples
    monkeypatch.setattr(bootstraps, "root_resamples", lambda *a: (draw(*a) + draw(*a)[::-1]) / 2)
    assert contradicted("resampling") == ["The variance of the resample's mean"]


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (near("", Rate(60, 100), 0.5), "holds"),
        (near("", Rate([500, 600], 1000), 0.5), "contradicted"),
        (near("", Rate(600, 1000), 0.5, tolerance=0.05), "holds"),
        (within("", Exact([1, 2]), high=2), "holds"),
        (within("", Exact([1, np.nan]), high=2), "contradicted"),
        (within("", Mean([1.0, 1.1] * 10), low=1.2), "contradicted"),
        (hope("", [1.0, 1.1, 1.2]), "seen"),
        (hope("", [1.0, -1.1, 1.2]), "not seen"),
        (hope("", [-1.0, -1.1, -1.2]), "reversed"),
    ],
)
def test_verdicts(check, verdict):
    assert check.verdict == verdict


def test_a_contradicted_check_shows_the_value_at_fault():
    check = near("", Rate([0, 600], [1, 1000]), 0.5)
    assert (check.prediction, check.measurement) == ("0.5", "0.6 (0.536 to 0.662), worst of 2")


def test_the_theory_page_names_each_experiment_and_function():
    named = set(re.findall(r"`([\w-]+)`", (Path(__file__).parents[2] / "docs" / "theory.md").read_text("utf-8")))
    assert named >= {*EXPERIMENTS, *(name for name, _ in inspect.getmembers(theory, inspect.isfunction))}
