"""What a model gives away about single rows."""

from collections.abc import Iterator

import numpy as np

from relayforest.privacy.membership import audit_rows
from relayforest.report.charts import GREY, Axis, Series
from relayforest.research.experiments.estimates import Exact, Mean
from relayforest.research.experiments.findings import Figure, Finding, experiment, hope, near, plotted, within
from relayforest.research.experiments.lab import Data, Lab, predictions
from relayforest.research.experiments.populations import clouds


def _flip_rate(lab: Lab, first_label: int) -> float:
    """How often class 1 is predicted by three sites with 21 equal rows each, one of which holds the balance."""
    y = np.repeat([first_label, 1, 0, 1, 0], [1, 10, 10, 21, 21])
    data = Data(np.zeros((len(y), 1)), y, np.arange(len(y)) // 21)
    return float(np.mean([predictions(lab.fit(data, "classic", n_estimators=5).forest, data.X[:1]) for _ in range(10)]))


def _leak(lab: Lab, method: str, n_sites: int) -> float:
    train, others = clouds(lab, 1000, n_sites), clouds(lab, 1000)
    forest = lab.fit(train, method).forest
    auc = audit_rows(forest, list(train.by_site().values()), list(others.by_site().values())).overall.auc
    return auc.value if auc else np.nan


@experiment(
    "privacy",
    "Keeping rows at home is not differential privacy",
    "One row can flip a site's label, and with it a prediction, every time. No finite ε allows that. A model is also "
    "surer of rows that it was trained on, which a membership test can see.",
    "Training without epsilon. The flip: one leaf, two sites that cancel out, and a third with ten rows of each class "
    "and one more. The test: 1,000 training rows and 1,000 others from two overlapping normal classes.",
)
def privacy(lab: Lab) -> Iterator[Finding]:
    flips = Exact(_flip_rate(lab, 1) - _flip_rate(lab, 0))
    yield near("One row flips the prediction every time: changing its label moves the chance of class 1 by", flips, 1)
    cases = {"Central": ("forest-ri", 1), "classic": ("classic", 5), "Default": ("default", 5)}
    aucs = np.array([[_leak(lab, *case) for _ in range(lab.size(8, 50))] for case in cases.values()])
    yield within("The membership test beats chance on classic: its AUC", Mean(aucs[1]), low=0.55)
    yield hope("The default leaks less than classic: the AUC falls by", aucs[1] - aucs[2])
    series = [
        plotted("Measured", range(len(cases)), Mean(aucs)),
        Series("Chance", [-1, 3], [0.5, 0.5], "dashed", colour=GREY),
    ]
    caption = "How well the true class's probability tells training rows from others. The relays have five sites."
    yield Figure("membership", caption, series, Axis("Forest", names=list(cases)), Axis("AUC", (0.45, 1)))
