import json
import os

import pytest
from command_line import error
from hypothesis import given
from hypothesis import strategies as st

from relayforest.errors import printable
from relayforest.files import atomic_write, write_whole

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs links and named pipes")


@pytest.mark.parametrize("name", ["pipe", "link"])
def test_what_is_not_an_ordinary_file_is_never_replaced(name, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(OSError, match="not an ordinary file"), atomic_write(tmp_path / name):
        pass
    assert "not an ordinary file" in error("export", tmp_path / "unread.forest", "-o", tmp_path / name)
    assert (tmp_path / "link").is_fifo()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs links to open files")
def test_the_file_behind_an_open_stream_is_never_replaced(tmp_path):
    (tmp_path / "log").write_bytes(b"old")
    with open(tmp_path / "log", "ab") as log:
        (tmp_path / "stream").symlink_to(f"/dev/fd/{log.fileno()}")
        with pytest.raises(OSError, match="not an ordinary file"), atomic_write(tmp_path / "stream"):
            pass
    assert (tmp_path / "log").read_bytes() == b"old"


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_stays_and_its_file_is_replaced_whole(exists, tmp_path):
    (tmp_path / "models").mkdir()
    link, kept = tmp_path / "latest", tmp_path / "models/kept"
    link.symlink_to("models/newest")
    (tmp_path / "models/newest").symlink_to("kept")
    if exists:
        kept.write_bytes(b"old")
        assert "also an input" in error("export", kept, "-o", link)
    with atomic_write(link) as file:
        file.write(b"new")
        file.flush()
        assert kept.read_bytes() == b"old" if exists else not kept.exists()
    assert (link.is_symlink(), kept.read_bytes()) == (True, b"new")


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert "symbolic links" in error("export", tmp_path / "unread.forest", "-o", tmp_path / "loop")


def test_a_private_file_stays_private(tmp_path):
    (target := tmp_path / "predictions.csv").touch(0o600)
    with atomic_write(target) as file:
        file.write(b"new")
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_name_of_the_greatest_length_can_be_written(tmp_path):
    write_whole(target := tmp_path / ("m" * 255), b"new")
    assert target.read_bytes() == b"new"


def test_a_full_disk_names_the_file_and_leaves_the_old_one(tmp_path):
    import resource

    write_whole(target := tmp_path / "m.forest", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as raised:
            write_whole(target, bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.filename == str(target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@given(st.text(st.sampled_from('a\\"\t\r\n\x00\x1b\x7f\x9b\u202e\u2066é')))
def test_printable_text_has_no_controls_and_printable_json_has_the_same_values(text):
    assert all(each.isprintable() or each in "\t\n" for each in printable(text).replace("\r\n", "\n"))
    assert json.loads(printable(json.dumps([text], ensure_ascii=False))) == [text]
