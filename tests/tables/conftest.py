import pytest
from table_cells import read_table

from relayforest.data.options import ReadOptions


@pytest.fixture
def write(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    return lambda content, text=(), **options: read_table(write(content), ReadOptions(**options), text)
