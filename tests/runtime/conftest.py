import os
from functools import cache

import pytest
from cryptography.hazmat.primitives import serialization

_load_once = cache(serialization.load_pem_private_key)


@pytest.fixture(autouse=True)
def _quick_parties(monkeypatch):
    """Parties are started anew for every step. Checking their RSA keys and waiting for the disk would be most of it."""
    monkeypatch.setattr(serialization, "load_pem_private_key", _load_once)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
