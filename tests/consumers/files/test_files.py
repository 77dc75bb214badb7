import bz2
import gzip
import io
import json
import lzma
import os
import random
import sys
import tracemalloc
import zlib
from pathlib import Path

import pytest
import zstandard

from consumers.files.decompress import CutOffError
from consumers.files.folders import expand
from consumers.files.read import read_chunks
from streamclust.errors import UserError
from streamclust.formats.records import MAX_RECORD_BYTES
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, click, lines, log_line, read, reasons_of

URLS = [f"/{random.Random(at).getrandbits(40)}" for at in range(5000)]
LOG = lines(*(log_line(url=url) for url in URLS)).encode()
PACKERS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "bz2": lambda content: bz2.compress(content, 1),
    "xz": lzma.compress,
}


def resume(path, known):
    """The URLs beyond the `known` positions, which gain the new one as it would be stored."""
    chunks = list(read_chunks(path, InputSettings(), known))
    known += [json.loads(json.dumps(chunk.position)) for chunk in chunks[-1:]]
    return [url for chunk in chunks for url in chunk.decode().url.to_list()]


@pytest.mark.parametrize("pack", [bytes, *PACKERS.values()], ids=["plain", *PACKERS])
def test_archives_of_several_members_are_read_whole(save, monkeypatch, pack):
    monkeypatch.setattr("consumers.files.decompress.BLOCK_BYTES", 30_011)
    path = save(pack(LOG[:100_001]) + pack(LOG[100_001:]))
    assert read(path).url.to_list() == URLS
    assert (
        sum(chunk.disk_bytes for chunk in read_chunks(path, InputSettings())) == path.stat().st_size
    )


@pytest.mark.parametrize(
    ("pack", "unpacker"),
    [
        (gzip.compress, zlib.decompressobj(31)),
        (zstandard.compress, zstandard.ZstdDecompressor().decompressobj()),
    ],
    ids=["gzip", "zstd"],
)
def test_a_cut_off_archive_gives_every_whole_line_and_then_an_error(save, pack, unpacker):
    cut = pack(LOG)[:-3000]
    urls = []
    with pytest.raises(CutOffError, match="cut off"):
        urls += (
            url
            for chunk in read_chunks(save(cut), InputSettings())
            for url in chunk.decode().url.to_list()
        )
    assert urls == URLS[: unpacker.decompress(cut).count(b"\n")]
    assert len(urls) > 1000


def test_a_damaged_archive_gives_what_came_before_the_damage(save):
    packed = gzip.compress(LOG) + b"garbage after the end"
    chunks = []
    with pytest.raises(CutOffError, match="damaged"):
        chunks += read_chunks(save(packed), InputSettings())
    assert sum(map(len, chunks)) == len(URLS)


@pytest.mark.usefixtures("small_blocks")
def test_records_are_numbered_by_their_lines(save):
    records = [click(), "", "broken", " \t", click()] * 40
    events = read(save("\r\n".join(records)))
    assert events.record.tolist() == [at + 1 for at, text in enumerate(records) if text == click()]
    assert reasons_of(events) == dict.fromkeys(range(3, 200, 5), "malformed")


def test_a_block_may_hold_any_number_of_records(save):
    for text in (lines(click(), *"x" * 70_000), "[" + click() + "}" * 70_000):
        assert sum(map(len, read_chunks(save(text), InputSettings()))) == 70_001


def test_values_are_the_lines_as_they_are(save):
    chunks = read_chunks(save(f"\ufeff{click()}\r\n\nbroken"), InputSettings())
    assert [value for chunk in chunks for value in chunk.values()] == [click().encode(), b"broken"]


@pytest.mark.parametrize("good", [click(), log_line(), f"u,{TEN},/"], ids=["json", "log", "csv"])
def test_an_endless_line_is_rejected_in_bounded_memory(save, good):
    header = "user,ts,url" if good[0] == "u" else ""
    read(save(lines(header, good, "x")))
    before, filler = (
        zstandard.compress(lines(header, good).encode()),
        zstandard.compress(b'"' * MAX_RECORD_BYTES),
    )
    path = save(before + 200 * filler + zstandard.compress(lines("x", good).encode()))
    tracemalloc.start()
    chunks = (chunk.decode() for chunk in read_chunks(path, InputSettings()))
    outcomes = [(events.record.tolist(), reasons_of(events)) for events in chunks]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [record for records, _ in outcomes for record in records] == [2, 4]
    assert [reasons for _, reasons in outcomes if reasons] == [{3: "too_large"}]
    assert peak < 64 << 20


@pytest.mark.parametrize(
    "text", ["", "\n \n", "\ufeff", "[]", "user,ts,url\n", gzip.compress(b"", mtime=0)]
)
def test_a_file_without_records_gives_nothing(save, text):
    events = read(save(text))
    assert not len(events) + len(events.rejected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("once upon\na time\n", r"not recognised.*input\.format"),
        (random.Random(0).randbytes(5000), r"input\.format"),
        ("user,ts,url\n".encode("utf-16"), "UTF-8"),
        (lines('{"who": 1, "url": "/"}'), r"no record could be read; line 1: no time.*input\.time"),
        (lines(click(timestamp="soon")), "'soon' is not a time"),
        (f'{{"rows": [{click()}]}}', "if 'rows' holds the events"),
    ],
    ids=["prose", "noise", "UTF-16", "no time", "bad time", "wrapped"],
)
def test_a_file_in_which_nothing_parses_is_one_clear_line(save, text, message):
    with pytest.raises(UserError, match=message) as raised:
        read(path := save(text))
    assert str(raised.value).startswith(f"{path}: ")
    assert "\n" not in str(raised.value)


def test_a_log_that_is_mostly_noise_is_still_read(save):
    events = read(save(lines(*["starting, please wait"] * 500, log_line())))
    assert (len(events), len(events.rejected)) == (1, 500)


def test_stopping_and_resuming_reads_each_line_once(save):
    known = []
    assert resume(save(lines(log_line(url="/a"))), known) == ["/a"]
    path = save(lines(log_line(url="/a"), log_line(url="/a")))
    assert resume(path, known) == ["/a"]
    assert resume(path, known) == []


def test_content_is_recognised_when_renamed_packed_and_longer(save, monkeypatch):
    monkeypatch.setattr("consumers.files.decompress.BLOCK_BYTES", 34_000)
    known, middle = [], LOG.index(b"\n", 30_000)
    first = resume(save(LOG[:middle], "access.log"), known)
    rest = resume(save(gzip.compress(LOG[: LOG.index(b"\n", 50_000)]), "access.log.1.gz"), known)
    assert first + rest == URLS[: len(first + rest)]
    assert len(rest) > 100
    assert resume(save(lines(log_line(url="/new")), "access.log"), known) == ["/new"]


def test_tables_with_one_header_are_different_content(save):
    known = []
    assert resume(save(lines("user,ts,url", f"u,{TEN},/a")), known) == ["/a"]
    assert resume(save(lines("user,ts,url", f"u,{TEN},/b")), known) == ["/b"]
    assert resume(save(lines("user,ts,url", f"u,{TEN},/b", f"u,{TEN},/c")), known) == ["/c"]


def test_content_that_was_edited_is_not_skipped_in_silence(save):
    resume(save(LOG), known := [])
    with pytest.raises(UserError, match="differs further on"):
        resume(save(LOG[:50_000] + b"inserted" + LOG[50_000:]), known)


def test_a_broken_new_line_does_not_condemn_a_resumed_file(save):
    resume(save(lines(click())), known := [])
    assert reasons_of(read(save(lines(click(), "broken")), known)) == {2: "malformed"}


def test_a_pipe_is_read_as_it_trickles(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
        chunks = read_chunks(Path("-"), InputSettings())
        for url in ("/a", "/b"):
            writer.write(lines(click(url=url)).encode())
            assert next(chunks).decode().url.to_list() == [url]


def test_a_folder_gives_its_rotated_files_oldest_first(tmp_path, save):
    names = ["access.log.10.gz", "access.log.2.gz", "access.log.1", "access.log", "other.log"]
    paths = [save("", name) for name in names]
    save("", ".hidden")
    save("", "_SUCCESS")
    save("Logs of March.", "README.md")
    assert expand([tmp_path, paths[0]]) == paths


def test_a_binary_file_is_not_taken_for_broken_json(save):
    with pytest.raises(UserError, match="format is not recognised"):
        read(save(b"\0" + random.Random(0).randbytes(300_000)))


def test_a_missing_file_and_an_empty_folder_are_errors(tmp_path):
    with pytest.raises(UserError, match="absent: no such file"):
        expand([tmp_path / "absent"])
    with pytest.raises(UserError, match="holds no files"):
        expand([tmp_path])
