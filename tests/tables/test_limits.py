"""Small files that would fill the memory, each read by a process that has little of it."""

import gzip
import io
import multiprocessing
import subprocess
import sys
import warnings
import zipfile

import pytest
from table_cells import cells
from table_files import workbook, zipped

from relayforest.data.options import ReadOptions
from relayforest.errors import DataError
from relayforest.tables.reader import read_labelled

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and Linux's count of memory")

READ = """
import sys
from relayforest.errors import DataError
from relayforest.tables.reader import ReadOptions, read_tables
try:
    read_tables([sys.argv[1]], ReadOptions())
except DataError as error:
    print(error)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def gzipped(start, piece, times):
    return gzip.compress(start) + gzip.compress(piece * (times // 100), 6) * 100


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(file := io.BytesIO(), "w", 8) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


def long_shared_text():
    return edited(workbook(one={f"A{line}": ["long"] * 20 for line in range(1, 1001)}), b"long", b"x" * 200_000)


BOMBS = {
    "rows": lambda: gzipped(b"a,y\n", b"1,0\n", 105_000_000),
    "empty lines": lambda: gzipped(b"", b"\n", 10**9),
    "empty lines under a table": lambda: gzipped(b"a,y\n" + b"1,0\n" * 300, b"\n", 10**9),
    "one line": lambda: gzipped(b"a,y\n", b"1", 10**9),
    "an open quote": lambda: gzipped(b'a,y\n"', b"1,0\n", 10**8),
    "Parquet's first bytes": lambda: gzipped(b"PAR1\x15", b"\0", 10**9),
    "Parquet's first bytes in an archive": lambda: zipped(b"PAR1\x15".ljust(3 * 10**8)),
    "a long shared text": long_shared_text,
    "a far cell": lambda: workbook(one={"A1": ["a", "y"], "A2": [1, 0], "CU1000000": [1]}),
    "a far cell past the stated size": lambda: edited(BOMBS["a far cell"](), b"A1:CU1000000", b"A1:B2"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_small_file_cannot_fill_the_memory(write, bomb):
    command = [sys.executable, "-c", READ, write(BOMBS[bomb]())]
    message, kilobytes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "limit" in message or "quote is not closed" in message
    assert int(kilobytes) < 700_000


def read_with_notices(path):
    with warnings.catch_warnings(record=True, action="always") as notices:
        return read_labelled(path, ReadOptions(), "y"), [str(notice.message) for notice in notices]


def test_a_forked_child_reads_files(write):
    path = write("Title\nv,y\n" + "1.5,a\n2.5,b\n" * 2000)
    expected, notices = read_with_notices(path)

    def child(results):
        results.put(read_with_notices(path))
        try:
            read_labelled(path, ReadOptions(), "other")
        except DataError as error:
            results.put(str(error))

    context = multiprocessing.get_context("fork")
    process = context.Process(target=child, args=[results := context.Queue()], daemon=True)
    process.start()
    found, own_notices = results.get(timeout=120)
    assert (cells(found.features["v"]), own_notices) == (cells(expected.features["v"]), notices)
    assert "no column 'other'" in results.get(timeout=120)
    process.join()
