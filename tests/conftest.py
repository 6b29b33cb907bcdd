import pytest
from hypothesis import settings

from relayforest.runtime.parties.ledger import STATE_VARIABLE

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def _own_state_folder(tmp_path_factory):
    """No test counts in the user's ledgers, or in those of another test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(STATE_VARIABLE, str(tmp_path_factory.mktemp("state")))
        yield


state_of_shared_fixtures = pytest.fixture(_own_state_folder, scope="session", autouse=True, name="shared_state")
state_of_a_test = pytest.fixture(_own_state_folder, autouse=True, name="own_state")
