"""The cache of compiled kernels saves time where it can, and never stops a run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import relayforest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs owners and limits on files")

KERNEL = """
from relayforest.trees.jit import kernel

@kernel
def double(number):
    return 2 * number
"""
CALL = """
import gc
from relayforest.trees.example import double
assert (double(3), double(0.25), gc.isenabled()) == (6, 0.5, True)
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
# Permissions would not stop root.
READ_ONLY = """
import os, sys

def refuse_writes(event, arguments):
    if event == "open" and "__pycache__" in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError()

sys.addaudithook(refuse_writes)
"""


class Installation:
    """A copy of the package with one more kernel, and a home and a temporary folder of its own."""

    def __init__(self, root):
        self.root, self.trees = root, root / "relayforest" / "trees"
        shutil.copytree(Path(relayforest.__file__).parent, root / "relayforest", ignore=lambda *_: ["__pycache__"])
        (self.trees / "example.py").write_text(KERNEL)
        (root / "temporary").mkdir()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
        self.environment |= {"HOME": str(root / "home"), "TMPDIR": str(root / "temporary")}

    def start(self, before=""):
        command = [sys.executable, "-B", "-c", before + CALL]
        return subprocess.Popen(command, cwd=self.root, env=self.environment, stderr=subprocess.PIPE, text=True)

    def compiles(self, before=""):
        return compiled(self.start(before))

    def kernels(self, folder=""):
        return sorted((self.root / folder).rglob("*.kernel"))


def compiled(process):
    said = process.communicate(timeout=300)[1]
    assert process.returncode == 0, said
    return "compiling" in said


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


@pytest.fixture(scope="module")
def first_kernels(tmp_path_factory):
    first = Installation(tmp_path_factory.mktemp("first"))
    assert first.compiles()
    return first.trees / "__pycache__"


@pytest.fixture
def _after_a_first_run(installation, first_kernels):
    shutil.copytree(first_kernels, installation.trees / "__pycache__")


WARM = pytest.mark.usefixtures("_after_a_first_run")


def test_two_first_runs_at_once_with_a_read_only_install_and_home_leave_a_cache(installation):
    (installation.trees / "__pycache__").touch()  # nobody can write under a file
    (installation.root / "home").touch()
    first_runs = [compiled(process) for process in [installation.start(), installation.start()]]
    assert any(first_runs)
    assert not installation.compiles()
    assert len(installation.kernels("temporary")) == 2


@pytest.mark.parametrize("damage", ["cut off", "swapped"])
@WARM
def test_damaged_kernels_are_compiled_again_and_replaced(installation, damage):
    paths = installation.kernels()
    first, second = (path.read_bytes() for path in paths)
    for path, content in zip(paths, [b"", second[:-100]] if damage == "cut off" else [second, first], strict=True):
        path.write_bytes(content)
    assert installation.compiles()
    assert not installation.compiles()


def test_a_full_disk_leaves_nothing_behind(installation):
    assert installation.compiles(FULL_DISK)
    assert not [path for path in (installation.trees / "__pycache__").rglob("*") if path.is_file()]


@WARM
def test_an_edit_to_any_file_of_kernels_is_noticed(installation):
    (installation.trees / "called.py").write_text("LIMIT = 1")
    assert installation.compiles()


@WARM
def test_a_read_only_installation_uses_the_kernels_that_it_holds(installation):
    assert not installation.compiles(READ_ONLY)
    assert (installation.root / "home").is_dir()  # where it would have kept new ones


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="only root can give files away")
@WARM
def test_code_that_another_user_left_is_not_run(installation):
    for path in installation.kernels():
        os.chown(path, 65534, 65534)
    assert installation.compiles()
    (installation.root / "home").touch()
    shutil.rmtree(installation.trees / "__pycache__")
    (installation.trees / "__pycache__").touch()
    (taken := installation.root / "temporary" / "relayforest-0").mkdir()
    os.chown(taken, 65534, 65534)
    assert installation.compiles()
    assert not installation.kernels()
