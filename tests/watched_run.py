"""A training run in one process, with every request and reply kept."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from relayforest.estimators.inputs import training_set
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.visits import class_numbers
from relayforest.runtime.local import train
from relayforest.settings import Settings


class Run(NamedTuple):
    forest: object
    bins: dict  # by site
    labels: dict
    messages: list  # of (site, request, reply)

    def of_kind(self, kind):
        return [message for message in self.messages if isinstance(message[1], kind)]

    def visits(self, tree):
        """(site, the tree's splits before, and after) for each of its visits."""
        size = 0
        for site, request, reply in self.of_kind(Grow):
            for added in reply.counts[request.ids == tree]:
                yield site, size, size + added
                size += added


def watched_run(X, y, sites=None, kind="classes", **settings):
    data, messages = training_set(X, y, sites, kind=kind), []
    parts = data.by_site()

    def watch(requests, replies):
        messages.extend((site, requests[site], replies[site]) for site in requests)

    forest = train(parts, Settings(**{"random_state": 0, **settings}), data.given, watch=watch)
    bins = {site: forest.bin(rows.features, quiet=True).bins for site, rows in parts.items()}
    labels = {site: class_numbers(rows, forest.schema.classes) for site, rows in parts.items() if kind == "classes"}
    return Run(forest, bins, labels, messages)


def noisy_table(n_rows, n_classes=2, seed=0):
    """Skewed, whole, missing and text columns, and labels that follow most of them."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "skewed": random.exponential(size=n_rows),
            "whole": random.integers(-3, 4, n_rows),
            "gaps": np.where(random.random(n_rows) < 0.25, np.nan, random.normal(size=n_rows)),
            "ward": random.choice(["a", "b", "c", "d", None], n_rows),
        }
    )
    signal = X.skewed + 0.3 * X.whole + X.gaps.isna() + X.ward.isin(["a", "c"]) + random.normal(size=n_rows)
    return X, pd.qcut(signal, n_classes, labels=False).to_numpy()
