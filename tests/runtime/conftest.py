from functools import cache

import pytest
from cryptography.hazmat.primitives import serialization

_load_once = cache(serialization.load_pem_private_key)


@pytest.fixture(autouse=True)
def _keys_are_checked_once(monkeypatch):
    """Every step starts a party anew, and checking its RSA key would be half of the work."""
    monkeypatch.setattr(serialization, "load_pem_private_key", _load_once)
