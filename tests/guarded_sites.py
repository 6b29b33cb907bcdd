"""Sites with a real site's policy, in this process, whose messages pass through the wire's bytes and checks."""

import hmac
from dataclasses import replace
from typing import ClassVar

import msgspec
import numpy as np
import pandas as pd
from wired_site import WiredSite

from relayforest.estimators.inputs import training_set
from relayforest.protocol.jobs.runner import ForestRunner
from relayforest.protocol.messages import Failure
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.row_sums import RowSum, RowTerms
from relayforest.protocol.site import Site, secret_from
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.runtime.local import carry
from relayforest.settings import Settings
from relayforest.study.column_rule import ColumnRule
from relayforest.study.rules import ColumnRules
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


class Seal:
    """Stands in for a kit: only the sites know the secret with which they sign."""

    def __init__(self, name):
        self._name = name

    def sign(self, message):
        return hmac.digest(b"kit of " + self._name.encode(), message, "sha256")

    def signing_site(self, name, message, signature):
        if Seal(name).sign(message) != signature:
            raise ValueError(f"the signature is not that of {name}")
        return name.encode()


class AddAges(RowSum, frozen=True, eq=False):
    """Hundredths of the ages in the first cell, their negative in the second, and nothing in the others."""

    discloses: ClassVar[str] = "The sum of the ages."
    n_cells: int = 2

    def size(self):
        return self.n_cells

    def terms(self, site):
        ages = site.rows.features["age"].values / 100

        def add_up(factors):
            return np.float32([ages @ factors, -ages @ factors, *[0] * (self.n_cells - 2)])

        return RowTerms(ages * 2**0.5, add_up)


def guarded(parts, terms=None, account=lambda name: None, test_rows=lambda name: None, **allowed):
    """By default for an exact job with masks."""
    policy, terms = replace(GUARDED, **allowed), terms or JobTerms(tuple(parts), masked=True)
    return {
        name: WiredSite(
            Site(name, rows, policy, secret_from(0), ONE_THREAD, test_rows(name), account(name), terms, Seal(name)),
            (*ALLOWED, AddAges),
        )
        for name, rows in parts.items()
    }


def run_masked(parts, given, watch=None, allowed=None, **settings):
    """The model, and the sites."""
    settings = Settings(random_state=0, **settings)
    terms = JobTerms.of(settings, parts, None, masked=True)
    sites = guarded(parts, terms, **allowed or {})
    return carry(ForestRunner(terms, settings, given).steps(), sites, ONE_THREAD, watch), sites


class Leaves:
    """A site that gives no answer from the first request for which `when` is true."""

    def __init__(self, site, when):
        self._site, self._when, self._gone = site, when, False

    def answer(self, request):
        self._gone = self._gone or self._when(request)
        return Failure("it left.") if self._gone else self._site.answer(request)
