import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from network_support import make_kits

from relayforest.cli import main
from relayforest.errors import Notice
from relayforest.runtime.parties import PartyError, kits
from relayforest.runtime.parties.kits import hold_state, open_kit


def federation(*words):
    return CliRunner().invoke(main, ["federation", *map(str, words)])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def members(folder):
    return open_kit(folder / "coordinator", coordinator=True).card.sites


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_kits(tmp_path_factory.mktemp("kits"), "ab")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "kits")


def test_a_kit_holds_its_own_key_and_no_code(tmp_path):
    result = federation("init", "--host", "coordinator.example.org", "--sites", "a, b", "-o", tmp_path, "--json")
    assert [each["name"] for each in json.loads(result.stdout)] == ["coordinator", "a", "b"]
    assert sorted(map(str, contents(tmp_path / "a"))) == ["authority.crt", "certificate.crt", "kit.json", "private.key"]
    assert open_kit(tmp_path / "a", coordinator=False).card.address == "coordinator.example.org:8002"
    keys = list(tmp_path.glob("*/private.key"))
    assert len({key.read_bytes() for key in keys}) == 4
    assert {key.stat().st_mode & 0o777 for key in keys} == {0o600}


@pytest.mark.parametrize(
    ("host", "sites", "said"),
    [
        ("localhost:80", "a", "--port"),
        ("localhost", "a,A", "already"),
        ("localhost", "../a", "cannot name a site"),
        ("localhost", "st.mary", "cannot name a site"),
        ("localhost", "a,Server", "reserved"),
        ("localhost", "a,COM1", "reserved"),
    ],
)
def test_a_bad_name_leaves_nothing_behind(tmp_path, host, sites, said):
    assert said in federation("init", "--host", host, "--sites", sites, "-o", tmp_path / "kits").stderr
    assert not list(tmp_path.iterdir())


def test_no_key_is_overwritten(folder):
    before = contents(folder)
    assert "not empty" in federation("init", "--host", "localhost", "-o", folder).stderr
    assert "already" in federation("add", folder, "a").stderr
    assert "already" in federation("request", "a", "-o", folder / "a").stderr
    assert contents(folder) == before


def test_adding_and_removing_leave_the_other_kits_alone(folder):
    before = contents(folder / "a")
    assert federation("add", folder, "e").exit_code == 0
    assert federation("remove", folder, "b").exit_code == 0
    assert members(folder) == ("a", "e")
    assert contents(folder / "a") == before
    assert "was removed" in federation("add", folder, "B").stderr
    assert "no site 'b'" in federation("renew", folder, "b").stderr
    assert "no site 'x'" in federation("remove", folder, "x").stderr


def test_a_key_made_at_the_site_stays_there_through_admission_and_renewal(folder, tmp_path):
    home = tmp_path / "home"
    asked = federation("request", "e", "-o", home)
    (issued,) = json.loads(federation("add", folder, "--request", home / "e.csr", "--days", 40, "--json").stdout)
    assert issued["key_fingerprint"] in asked.stdout
    with pytest.raises(PartyError, match="If you made the key yourself"):
        open_kit(folder / "e", coordinator=False)
    shutil.copytree(folder / "e", home, dirs_exist_ok=True)
    first_end = open_kit(home, coordinator=False).ends
    federation("renew", folder, "e", "--days", 400)
    shutil.copy(folder / "e" / "certificate.crt", home)
    assert (open_kit(home, coordinator=False).ends - first_end).days == 360
    assert (home / "private.key").read_bytes() not in contents(folder).values()
    assert "not a request" in federation("add", folder, "--request", home / "certificate.crt").stderr


def test_an_ending_certificate_is_announced_then_refused_then_renewed(folder, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=days)

    monkeypatch.setattr(kits, "datetime", Later)
    days = 350
    with pytest.warns(Notice, match="ends on"):
        open_kit(folder / "a", coordinator=False)
    days = 366
    with pytest.raises(PartyError, match=r"expired on .*federation renew"):
        open_kit(folder / "a", coordinator=False)
    federation("renew", folder)
    assert open_kit(folder / "a", coordinator=False).ends > Later.now(UTC)
    assert members(folder) == ("a", "b")


@pytest.mark.parametrize("name", ["private.key", "certificate.crt", "kit.json"])
def test_a_kit_of_mixed_or_damaged_files_is_refused(folder, name):
    shutil.copy(folder / "b" / name, folder / "a")
    with pytest.raises(PartyError, match="does not go with"):
        open_kit(folder / "a", coordinator=False)
    (folder / "a" / name).write_text("damaged")
    with pytest.raises(PartyError):
        open_kit(folder / "a", coordinator=False)


def test_a_kit_serves_its_own_role_and_one_command_at_a_time(folder):
    with pytest.raises(PartyError, match="needs the coordinator's"):
        open_kit(folder / "a", coordinator=True)
    with pytest.raises(PartyError, match="not a kit"):
        open_kit(folder, coordinator=False)
    with hold_state(folder / "a"), pytest.raises(PartyError, match="Another relayforest"), hold_state(folder / "a"):
        pass
