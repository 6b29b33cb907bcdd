import pytest

from relayforest.data.options import ReadOptions
from relayforest.tables.reader import read_table


@pytest.fixture
def write(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    return lambda content, text=(), **options: read_table(write(content), ReadOptions(**options), text)
