"""Sites with a real site's policy, in this process, whose messages pass through the wire's bytes and checks."""

from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from relayforest.estimators.inputs import training_set
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.masking import MaskedFederation
from relayforest.protocol.messages import Failure
from relayforest.protocol.policy import Policy
from relayforest.protocol.site import Site, secret_from
from relayforest.runtime.local import carry
from relayforest.runtime.wired import WiredSite
from relayforest.settings import Settings
from relayforest.tables.rules import ColumnRule, ColumnRules
from relayforest.threads import ONE_THREAD

GUARDED = Policy(unmasked=False)
PUBLIC = ColumnRules(
    "label",
    {"age": ColumnRule("number", range=(0, 120)), "dose": ColumnRule("number"), "ward": ColumnRule("text")},
    features=("age", "dose", "ward"),
)


def patients(n_rows, seed=0):
    chance = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": chance.integers(20, 90, n_rows).astype(float),
            "dose": np.where(chance.random(n_rows) < 0.1, np.nan, chance.lognormal(-3, 1, n_rows)),
            "ward": chance.choice(["east", "west", "north"], n_rows),
        }
    )
    risk = (X.age - 55) / 10 + 3 * (X.ward == "east") - 1 + chance.normal(size=n_rows)
    return X, np.where(risk > 0, "ill", "well")


def dealt(X, y, n_sites):
    """Each site's rows, and what is public."""
    data = training_set(X, y, np.array(list("abcdefghij"))[np.arange(len(y)) % n_sites])
    return data.by_site(), msgspec.structs.replace(data.given, rules=PUBLIC)


def guarded(parts, account=lambda name: None, **allowed):
    policy = replace(GUARDED, **allowed)
    return {
        name: WiredSite(Site(name, rows, policy, secret_from(0), account=account(name))) for name, rows in parts.items()
    }


def run_masked(sites, given, min_sites=None, watch=None, **settings):
    coordinator = Coordinator(MaskedFederation(sites, min_sites), Settings(random_state=0, **settings), given)
    return carry(coordinator.run(), sites, ONE_THREAD, watch)


class Leaves:
    """A site that gives no answer from the first request for which `when` is true."""

    def __init__(self, site, when):
        self._site, self._when, self._gone = site, when, False

    def answer(self, request):
        self._gone = self._gone or self._when(request)
        return Failure("it left.") if self._gone else self._site.answer(request)
