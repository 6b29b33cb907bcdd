import warnings

import pytest


@pytest.fixture(autouse=True)
def tables_may_be_small_and_sites_may_differ():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The sites differ|The noise that protects")
        yield
