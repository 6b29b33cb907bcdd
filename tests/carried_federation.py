"""A federation whose parties each have a folder of their own, and are started anew for every step."""

import json
import shutil

from command_line import run
from direct_federation import trained, write_patients

from relayforest.runtime.parties.authority import Authority

SEED = 7
# Shallow trees with counted votes take the fewest trips.
EXACT = ("--label", "outcome", "--vote", "share", "--max-depth", 2, "--trees", 5, "--seed", SEED)


class CarriedFederation:
    def __init__(self, home, job=EXACT, terms=("--allow-exact", "--seed", SEED), kits=None, n_rows=120):
        self.home, self.job, self.kits, self.trips = home, job, home / "kits", 0
        if kits:
            shutil.copytree(kits, self.kits)
        else:
            Authority.found(self.kits, "localhost", 8002, list("abc"), 365)
        self.files = {name: write_patients(home / f"{name}.csv", seed, n_rows) for seed, name in enumerate("abc")}
        self.terms = dict.fromkeys(self.files, terms)
        for party in [*self.files, "coordinator"]:
            self.folder(party).mkdir()

    def folder(self, party):
        return self.home / f"folder-of-{party}"

    def model(self, party="coordinator"):
        return self.home / f"{party}.forest"

    def step(self, party, *more, status=0):
        """Run the party's command once. The result has `carry`, and `said` for its messages."""
        if party == "coordinator":
            words = ["coordinator", self.kits / party, *self.job]
        else:
            words = ["site", self.kits / party, self.files[party], *self.terms[party]]
            words += [] if {"--study", "--label"} & set(words) else ["--label", "outcome"]
        own = ["--folder", self.folder(party), "--once", "-o", self.model(party), "--json"]
        result = run(*words, *own, *more, status=status)
        return {"carry": [], **json.loads(result.stdout or "{}"), "said": result.stderr}

    def carry(self, done):
        return [shutil.copy(each["file"], self.folder(each["to"])) for each in done["carry"]]

    def trip(self):
        """To the sites and back. False if it was the delivery of the model."""
        done = self.step("coordinator")
        self.carry(done)
        for each in done["carry"]:
            self.carry(self.step(each["to"]))
        self.trips += not done["finished"]
        return not done["finished"]

    def finish(self):
        """The model, which every party must have."""
        while self.trip():
            assert self.trips < 100
        (model,) = {trained(self.model(party)) for party in [*self.files, "coordinator"]}
        return model
