"""The coordinator's and the sites' runs in one process, with their records on disk and no engine between them."""

from pathlib import Path

import numpy as np
from network_support import PATIENCE

from relayforest.data.options import ReadOptions
from relayforest.forest.file import read_forest, to_bytes
from relayforest.forest.record import RECORD
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.sent_log import SentLog
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.runtime.parties.site_run import SiteRun
from relayforest.settings import Settings
from relayforest.study.study import NO_STUDY

SEED = 7


def write_patients(path, seed, n_rows=120):
    random = np.random.default_rng(seed)
    age, ward = random.normal(50 + seed, 10, n_rows).round(1), random.choice(["east", "west", "north"], n_rows)
    outcome = np.where(age + 8 * (ward == "east") + random.normal(0, 8, n_rows) > 55, "yes", "no")
    lines = map(",".join, zip(age.astype(str), ward, random.integers(9, size=n_rows).astype(str), outcome, strict=True))
    path.write_text("\n".join(["age,ward,visits,outcome", *lines, ""]))
    return path


def trained(model):
    """The bytes of a forest or its file, without the record, which says whether the sites were simulated."""
    return to_bytes((read_forest(model) if isinstance(model, Path) else model).without_sections(RECORD))


class Stopped(Exception):
    """Stands for the end of a process."""


class DirectFederation:
    """It is its own carrier. `before_round` and `after_round` are called with the number of exchanges so far."""

    trouble = ""

    def __init__(self, folder, names="abc"):
        self.folder, self.names, self.away, self.heard, self.exchanges = folder, tuple(names), set(), [], 0
        self.before_round = self.after_round = lambda count: None
        self.files = {name: write_patients(folder / f"{name}.csv", seed) for seed, name in enumerate(names)}
        self.sites = {}
        for name in [*names, "coordinator"]:
            (folder / name).mkdir()
        for name in names:
            self.start(name)

    def start(self, name, seed=SEED, policy=None, reading=None, identity=None, **terms):
        """Start the site, or start it again."""
        home = self.folder / name
        path = self.files[name] and str(self.files[name])
        label = terms.pop("label", None) or terms.get("study", NO_STUDY).rules.outcome or "outcome"
        terms = SiteConfig(path, policy or Policy(), reading or ReadOptions(), label, name=name, **terms)
        log = SentLog(home / "sent.log")
        self.sites[name] = SiteRun(
            name, terms, home, log, lambda run: home / "model.forest", self.heard.append, seed, identity=identity
        )

    def coordinator(self, label="outcome", min_sites=None, restart=False, **settings):
        job = TrainingJob(
            label, Settings(**{"n_estimators": 5, "random_state": SEED, "exact": True} | settings), self.names
        )
        return CoordinatorRun(job, self.folder / "coordinator", min_sites, PATIENCE, restart)

    def train(self, **options):
        run = self.coordinator(**options)
        run.hand_over(self, forest := run.compute(self))
        return forest

    def stop_at(self, round_number, **options):
        """Train, and lose the coordinator just after the sites have answered this round."""

        def stop(count):
            if count == last:
                raise Stopped

        last, self.after_round = self.exchanges + round_number, stop
        try:
            self.train(**options)
        except Stopped:
            return
        raise AssertionError("the run was over before that round")

    def gather(self, sites, timeout):
        return set(sites) - self.away

    def exchange(self, requests, timeout, heard=None):
        self.exchanges += 1
        self.before_round(self.exchanges)
        replies = {name: self.sites[name].respond(data) for name, data in requests.items() if name not in self.away}
        for reply in replies.items() if heard else ():
            heard(*reply)
        self.after_round(self.exchanges)
        return replies
