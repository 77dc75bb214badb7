import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tests.formats.reading import TEN, read

ROWS = 1 << 15
LONG_URL = "/" + "x" * 12_000

# Prints the rows read, and by how many MiB they raised the peak of memory.
MEASURE = """
import re, sys
from pathlib import Path
from consumers.files.read import read_chunks
from streamclust.settings.input import InputSettings

def read(name):
    rows = sum(len(chunk.decode()) for chunk in read_chunks(Path(name), InputSettings()))
    return rows, int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

(_, before), (rows, after) = map(read, sys.argv[1:])
print(rows, (after - before) >> 10)
"""


def clicks(rows, url=LONG_URL):
    urls = pa.DictionaryArray.from_arrays([0] * rows, [url])
    return pa.table({"user": range(rows), "ts": [TEN] * rows, "url": urls})


def write_packed(path):
    plain = clicks(1024).set_column(2, "url", pa.array([LONG_URL] * 1024))
    with zstandard.open(path, "wb") as file:
        table = pa.concat_tables([plain] * (ROWS // 1024))
        pq.write_table(table, file, compression="none", use_dictionary=False)


WRITERS = {
    "repeated": lambda path: pq.write_table(clicks(ROWS), path, store_schema=False),
    "categorical": lambda path: pq.write_table(clicks(ROWS), path),
    "packed": write_packed,
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.parametrize("kind", WRITERS)
def test_a_small_file_of_400_megabytes_is_read_in_bounded_memory(tmp_path, kind):
    pq.write_table(clicks(1), small := tmp_path / "small")
    WRITERS[kind](large := tmp_path / "large")
    shown = subprocess.check_output([sys.executable, "-c", MEASURE, small, large])
    rows, megabytes = map(int, shown.split())
    assert rows == ROWS
    assert megabytes < 200


@pytest.mark.parametrize("columns", [["url"], ["user", "ts", "url"]])
def test_categories_stay_with_their_rows_across_row_groups(tmp_path, columns):
    rows = range(ROWS + 1500)
    texts = {
        "user": [f"u{at}" for at in rows],
        "ts": [str(TEN + at) for at in rows],
        "url": [f"/{at}" + "x" * 40_000 * (300 < at < 800) for at in rows],
    }
    arrays = {name: pa.array(each) for name, each in texts.items()}
    arrays |= {name: arrays[name].dictionary_encode() for name in columns}
    pq.write_table(pa.table(arrays), tmp_path / "clicks", row_group_size=ROWS + 777)
    events = read(tmp_path / "clicks")
    assert (events.visitor.to_list(), events.url.to_list()) == (texts["user"], texts["url"])
    assert events.record.tolist() == [at + 1 for at in rows]
