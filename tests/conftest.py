import gc
import os
import shutil
import tempfile

import pytest
from hypothesis import settings

from relayforest.runtime.parties.ledger import STATE_VARIABLE

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all the libraries again


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Sites flush thousands of small files, which matters only if the power fails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which still refuses a closed file
        yield


def _own_state_folder(tmp_path_factory):
    """No test counts in the user's ledgers, or in those of another test."""
    (states := tmp_path_factory.getbasetemp() / "states").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(STATE_VARIABLE, tempfile.mkdtemp(dir=states))
        yield


state_of_shared_fixtures = pytest.fixture(_own_state_folder, scope="session", autouse=True, name="shared_state")
state_of_a_test = pytest.fixture(_own_state_folder, autouse=True, name="own_state")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("google-chrome") or playwright.chromium.executable_path
        if not shutil.which(path):
            pytest.skip("needs Chromium: run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)
