"""The record of what left a site outlasts a crash and a full disk."""

import gzip
import random

import pytest

from relayforest.errors import Notice
from relayforest.runtime.parties.appending import append_compressed, append_line

RECORDS = [b"%d %s\n" % (number, random.Random(number).randbytes(300).hex().encode()) for number in range(6)]


@pytest.mark.parametrize("kept", [1, 3, 10, 11, 200, -8, -1])
def test_a_record_cut_off_by_a_crash_hides_no_later_one(tmp_path, kept):
    path = tmp_path / "numbers.gz"
    append_compressed(path, RECORDS[0])
    with open(path, "ab") as file:
        file.write(gzip.compress(RECORDS[1], 1)[:kept])
    with pytest.warns(Notice, match="cut off"):
        append_compressed(path, RECORDS[2])
    assert gzip.decompress(path.read_bytes()) == RECORDS[0] + RECORDS[2]


def test_an_older_log_keeps_its_records_and_regains_those_after_a_torn_one(tmp_path):
    whole, torn, members = tmp_path / "whole.gz", tmp_path / "torn.gz", [gzip.compress(each, 1) for each in RECORDS]
    whole.write_bytes(b"".join(members[:5]))
    append_compressed(whole, RECORDS[5])
    assert gzip.decompress(whole.read_bytes()) == b"".join(RECORDS)
    torn.write_bytes(b"".join([members[0], members[1][:90], *members[2:5]]))
    with pytest.warns(Notice, match="other 4 are whole"):
        append_compressed(torn, RECORDS[5])
    assert gzip.decompress(torn.read_bytes()) == b"".join([RECORDS[0], *RECORDS[2:]])


@pytest.mark.parametrize(("append", "record"), [(append_compressed, RECORDS[0]), (append_line, RECORDS[0].decode())])
def test_a_full_disk_is_named_and_leaves_the_file_as_it_was(tmp_path, append, record):
    resource, path = pytest.importorskip("resource"), tmp_path / "log"
    append(path, record)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as failure:
            append(path, record)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.filename, path.read_bytes()) == (str(path), before)


def test_a_line_after_a_torn_one_starts_afresh(tmp_path):
    (path := tmp_path / "log").write_text("whole\nto")
    append_line(path, "next")
    assert path.read_text().splitlines() == ["whole", "to", "next"]
