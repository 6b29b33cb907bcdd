"""A cohort between real parties: its trips, its cost, and what a site's consent reaches."""

import msgspec
import numpy as np
import pytest
from carried_federation import CarriedFederation
from cohort_rows import STUDY, Numbers, people
from command_line import summary

from relayforest.cohort.people import one_row_each
from relayforest.data.options import ReadOptions
from relayforest.errors import Refusal
from relayforest.privacy.account import Account
from relayforest.protocol.cohort.requests import CountCohort, CountMagnitudes, CountSiteCohort
from relayforest.protocol.jobs.cohorts import CohortJob
from relayforest.protocol.jobs.disclosure import disclosures
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.protocol.schema.values import CountValues
from relayforest.protocol.side_by_side import parts_of
from relayforest.protocol.site import Site
from relayforest.runtime.local import carry
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.settings import Settings
from relayforest.study.file import read_study
from relayforest.threads import ONE_THREAD

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")


class Parties(CarriedFederation):
    def __init__(self, home, study=STUDY, *terms):
        (home / "study.toml").write_text(study or "")
        named = ("--study", home / "study.toml") if study else ("--label", "ill")
        super().__init__(home, (*named, "--cohort", "--csv", home / "cohort.csv"), (*named, *terms))
        self.tables = {site: people(600, seed) for seed, site in enumerate(self.files)}

    def model(self, party="coordinator"):
        return self.home / f"{party}.html"

    def describe(self):
        """What each party said last."""
        for site, table in self.tables.items():
            table.to_csv(self.files[site], index=False)
        while not (done := self.step("coordinator"))["finished"]:
            self.trips += 1
            self.carry(done)
            for site in self.files:
                self.carry(self.step(site))
        self.carry(done)
        return {"coordinator": done, **{site: self.step(site) for site in self.files}}


@pytest.mark.parametrize(
    ("study", "n_trips"),
    [
        (None, 3),
        (STUDY, 2),
        ("epsilon = 8" + STUDY, 2),
        (STUDY.replace('ward.levels = ["east", "north", "west"]', 'ward.type = "text"'), 2),
    ],
    ids=["no study", "declared", "epsilon", "types alone"],
)
def test_it_takes_few_trips_and_a_share_of_one_training_and_every_site_gets_it(tmp_path, study, n_trips):
    parties = Parties(tmp_path, study)
    last, numbers = parties.describe(), Numbers(tmp_path / "cohort.csv")
    assert parties.trips == n_trips
    assert last["a"]["spent"].startswith("epsilon 3.39")
    assert parties.model("a").read_text("utf-8") == parties.model().read_text("utf-8")
    assert set(numbers.lines.group) == {"all", "ill=no", "ill=yes"}
    count, error = numbers.with_error("ward", "count", level="east")
    assert abs(count - sum((rows.ward == "east").sum() for rows in parties.tables.values())) < 6 * error < 100
    (answer,) = parties.folder("a").glob(f"*-0{n_trips - 1}-answer*")
    assert CountMagnitudes.discloses in summary("inspect", answer, "--kit", parties.kits / "a")["discloses"]


@pytest.mark.parametrize("consent", [(), ("--share-checks",), ("--scores-by-site",)])
def test_a_wrong_unit_is_found_at_the_site_and_told_only_by_consent(tmp_path, consent):
    parties = Parties(tmp_path, STUDY, *consent)
    parties.tables["b"]["size"] /= 10
    last = parties.describe()
    assert [site for site in "abc" if "'size' seems to be in a wrong unit" in last[site]["said"]] == ["b"]
    assert ("has not been told" in last["b"]["said"]) == (not consent)
    assert [(one["site"], one["column"]) for one in last["coordinator"]["wrong_units"]] == [("b", "size")] * bool(
        consent
    )
    assert ("site=b" in set(Numbers(tmp_path / "cohort.csv").lines.group)) == ("--scores-by-site" in consent)


def test_a_site_is_not_shown_if_that_would_expose_the_others(tmp_path):
    parties = Parties(tmp_path)
    parties.terms["a"] += ("--scores-by-site",)
    assert "No results of their own are given for 'a'" in parties.describe()["coordinator"]["said"]
    assert not Numbers(tmp_path / "cohort.csv").lines.group.str.startswith("site").any()


def test_an_exact_cohort_needs_a_consent_that_says_what_the_coordinator_sees(tmp_path):
    parties = Parties(tmp_path)
    parties.job += ("--exact",)
    parties.tables["a"].to_csv(parties.files["a"], index=False)
    parties.carry(parties.step("coordinator"))
    assert "sees every cell" in parties.step("a")["said"]
    parties.terms = {site: (*terms, "--allow-exact") for site, terms in parties.terms.items()}
    for refusal in parties.folder("a").glob("*refusal*"):
        refusal.unlink()
    assert parties.describe()["a"]["spent"].startswith("epsilon 0 ")
    mean = np.mean([rows.ph for rows in parties.tables.values()])
    assert Numbers(tmp_path / "cohort.csv").with_error("ph", "mean") == pytest.approx((mean, 0), rel=1e-9)


def sites_under(folder, top, kind=CohortJob, **chosen):
    (path := folder / "study.toml").write_text(top + STUDY)
    study, settings = read_study(path), Settings(**chosen)
    job = kind(
        study.outcome, study.cohort_settings(settings) if kind is CohortJob else settings, tuple("abc"), False, study
    )
    sites, policy = {}, Policy(exact=False, scores_by_site=True).under(study)
    for seed, name in enumerate("abc"):
        people(300, seed).assign(ill=lambda rows: rows.ill.where(rows.index > 0)).to_csv(
            folder / f"{name}.csv", index=False
        )
        config = SiteConfig(str(folder / f"{name}.csv"), policy, ReadOptions(), study.outcome, study=study, name=name)
        sites[name] = config.site_for(name, job, b"secret", Account())
    return job, sites


def requests_of(job, sites):
    asked = []
    carry(job.runner(None, None).steps(), sites, ONE_THREAD, lambda requests, _: asked.extend(parts_of(requests["a"])))
    return {type(request): request for request in asked}


def test_the_consent_to_an_exact_cohort_reaches_no_further(tmp_path):
    job, sites = sites_under(tmp_path, 'exact_cohort = true\nby = "arm"')
    asked = requests_of(job, sites)
    assert {kind.__name__ for kind in asked} <= {one.request for one in disclosures(job.terms)}
    with pytest.raises(Refusal, match="no part of the job"):
        sites["a"].answer(CountValues((), ("no", "yes"), 1.0, False, noise=None, largest=1e3))
    with pytest.raises(Refusal, match="one exact answer"):
        sites["a"].answer(msgspec.structs.replace(asked[CountMagnitudes], columns=("age",)))
    with pytest.raises(Refusal, match="--allow-exact"):
        sites_under(tmp_path, "exact_cohort = true", TrainingJob, exact=True)
    with pytest.raises(Refusal, match="would be exact"):
        sites_under(tmp_path, "exact_cohort = true", TrainingJob)[1]["a"].answer(asked[CountCohort])
    with pytest.raises(Refusal, match="does not describe the cohort by 'arm'"):
        sites_under(tmp_path, "exact_cohort = true")[1]["a"].answer(asked[CountCohort])


def test_a_person_changes_each_count_by_no_more_than_was_charged(tmp_path):
    job, sites = sites_under(tmp_path, 'by = "arm"')
    asked, rows = requests_of(job, sites), sites["a"].rows
    assert sites["a"].allowance.spent.max() == pytest.approx(job.terms.rho, rel=1e-6)

    def before_noise(request, without):
        site = Site(
            "a", one_row_each(rows.take(np.flatnonzero(np.arange(300) != without))), Policy(), b"", terms=job.terms
        )
        return request.vector(site, request.noise.sigma * 1e-9, 0.0) * 1e-9, site.allowance.spent

    for kind in CountMagnitudes, CountCohort, CountSiteCohort:
        whole, spent = before_noise(asked[kind], -1)
        changes = [np.linalg.norm(whole - before_noise(asked[kind], person)[0]) for person in range(20)]
        assert (changes <= np.sqrt(2 * spent[:20]) + 1e-6).all()
        assert max(changes) > 0.8 * np.sqrt(2 * spent.max())
