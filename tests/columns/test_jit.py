"""How kernels are compiled and cached. That is settled on import, so each test starts Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import consumers


@pytest.fixture
def install(tmp_path):
    """A copy of the packages with nothing compiled."""
    for package in ("consumers", "streamclust"):
        source = Path(consumers.__file__).parents[1] / package
        shutil.copytree(source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def run(install, *arguments, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA_", "XDG_", "MPL"))
    }
    done = subprocess.run(
        [sys.executable, "-B", *arguments],
        cwd=install,
        env=inherited | {"PYTHONPATH": str(install)} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


PROBE = """
from streamclust.columns.jit import kernel
from streamclust.cluster import amounts
from streamclust.cluster.lanes import count_bits

@kernel
def probe(word):
    return count_bits(word), amounts.DOUBLE
"""
RUN_PROBE = """
import numpy
from streamclust.cluster.probe import probe
from streamclust.columns.jit import on_cold_start

with on_cold_start(lambda: print("cold", end=" ")):
    print(probe(numpy.uint64(8)), len(probe.stats.cache_hits))
"""


def test_a_cached_kernel_is_used_until_a_file_that_it_draws_on_changes(install):
    folder = install / "streamclust/cluster"
    (folder / "probe.py").write_text(PROBE)
    (folder / "amounts.py").write_text("from .unit import (\n    UNIT,\n)\nDOUBLE = 2 * UNIT")
    (folder / "unit.py").write_text("UNIT = 1")
    assert run(install, "-c", RUN_PROBE).stdout == "cold (1, 2) 0\n"

    replace_in(folder / "hierarchy.py", "import ", "import  ")
    assert run(install, "-c", RUN_PROBE).stdout == "(1, 2) 1\n"

    count_zeros = "lambda builder, word: builder.cttz(word, cgutils.false_bit)"
    replace_in(folder / "lanes.py", "ir.IRBuilder.ctpop", count_zeros)
    assert run(install, "-c", RUN_PROBE).stdout == "cold (3, 2) 0\n"

    replace_in(folder / "unit.py", "1", "5")
    assert run(install, "-c", RUN_PROBE).stdout == "cold (3, 10) 0\n"


HELPERS = """
import numba
import numpy as np
from numba.core import event
from streamclust.columns.jit import inlined, kernel

@inlined
def double(number):
    return 2 * number

@inlined
def triple(number):
    return double(number) + number

@kernel
def ours(number):
    return np.zeros(double(number) + triple(number))

with event.install_recorder("numba:run_pass") as passes:
    assert len(ours(1)) == 5
ended = [it.data for _, it in passes.buffer if it.is_end]
lowered = [it["qualname"] for it in ended if it["name"].startswith("native_lowering")]
assert lowered.count("double") == 1, lowered

@numba.cfunc("int64(int64)")
def theirs(number):
    return len(ours(number)) + len(np.zeros(number))

print(theirs.ctypes(2))
"""


def test_a_helper_is_compiled_once_and_a_programs_own_numba_code_as_usual(install):
    (install / "consumers/probe.py").write_text(HELPERS)
    assert run(install, "-c", "import consumers.probe").stdout == "12\n"


OVERREADS = """
import numpy as np
from streamclust.columns.jit import kernel
from streamclust.columns.scan import QUOTE
from streamclust.columns.scan import _equal_bits
from streamclust.columns.scan import find
from streamclust.columns.scan import peek
from streamclust.columns.strings import copy_bytes
from streamclust.columns.strings import word_at
from streamclust.cluster.lanes import load
from streamclust.cluster.lanes import total

@kernel
def touch(way, data, floats, at):
    if way == 0:
        peek(data, at, 1000)
    elif way == 1:
        word_at(data, at)
    elif way == 2:
        find(data, at, at + 1, QUOTE)
    elif way == 3:
        _equal_bits(data, at, QUOTE)
    elif way == 4:
        copy_bytes(data, 0, 1, data, at)
    else:
        total(load(floats, at))

# Views, so that the memory around them is ours even where nothing is checked.
data, floats = np.zeros(192, np.uint8)[64:128], np.zeros(192)[64:128]
# For each way, a place within bounds and then those outside.
places = [(63, 64, -1), (56, 57, -1), (0, 64, -1), (32, 33, -1), (63, 64), (1, 2, -1)]
for way, (inside, *outside) in enumerate(places):
    touch(way, data, floats, inside)
    for at in outside:
        try:
            touch(way, data, floats, at)
            print("unseen", way, at)
        except IndexError:
            pass
"""


def test_bounds_checks_reach_helpers_and_intrinsics_and_kernels_cached_without_them(install):
    (install / "consumers/probe.py").write_text(OVERREADS)
    assert run(install, "-c", "import consumers.probe").stdout.count("unseen") == 11
    assert run(install, "-c", "import consumers.probe", NUMBA_BOUNDSCHECK="1").stdout == ""


@pytest.fixture
def read_only(install):
    """Variables under which no cache folder can be made. Root ignores modes, so files block it."""
    for folder in [path for path in install.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    (install / "home").touch()
    (install / "tmp").mkdir()
    return {"HOME": str(install / "home"), "TMPDIR": str(install / "tmp")}


def test_the_library_runs_where_nothing_can_be_cached(install, read_only):
    program = (
        "import streamclust;"
        "print(streamclust.DBSCAN(eps=1, min_samples=2).fit_predict([[0], [0.5], [9]]))"
    )
    done = run(install, "-c", program, **read_only)
    assert done.stdout == "[ 0  0 -1]\n"
    [line] = done.stderr.splitlines()
    assert "NUMBA_CACHE_DIR" in line


def test_the_command_runs_and_plots_where_nothing_can_be_cached(install, read_only):
    (install / "points.csv").write_text("x,y\n0,0\n0,1\n9,9\n9,8\n")
    command = "-m streamclust cluster kmeans points.csv -k 2 --out out.csv --plot plot.png"
    done = run(install, *command.split(), **read_only)
    assert (install / "plot.png").stat().st_size
    assert "later runs start at once" not in done.stderr
    assert not list((install / "tmp").iterdir())
