"""Folders, archives and copies, as the commands meet them."""

import gzip
import io
import json
import os
import random
import tarfile
import zipfile
from collections import Counter
from unittest.mock import MagicMock, Mock

import polars as pl
import pytest
import zstandard

from consumers.files.read import read_chunks
from consumers.kafka.produce import send_chunks
from streamclust.errors import UserError
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, click, lines, log_line
from tests.replay.running import in_a_process, invoke, read_lines, summary_in

ERROR_LOG = lines(
    "2026/01/05 10:00:00 [error] 7#7: *1 open() failed, client: 203.0.113.9, server: shop",
    "2026/01/05 10:00:01 [notice] 1#1: signal process started",
).encode()


def log(numbers):
    return lines(
        *(log_line(f"10.0.{at // 250}.{at % 250} - -", f"/{at}") for at in numbers)
    ).encode()


def pages(numbers):
    return Counter(f"/{at}" for at in numbers)


def tar_of(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def oldest_tar_of(members):
    """As `tar --format=v7` writes it, with nothing in a header after the name of a link."""
    packed = bytearray(tar_of(members))
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        for entry in archive:
            header = memoryview(packed)[entry.offset : entry.offset + 512]
            header[257:], header[148:156] = bytes(255), b" " * 8
            header[148:155] = b"%06o\0" % sum(header)
    return bytes(packed)


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


ARCHIVERS = {
    "tar": tar_of,
    "v7": oldest_tar_of,
    "tar.gz": lambda members: gzip.compress(tar_of(members)),
    "tar.zst": lambda members: zstandard.compress(tar_of(members)),
    "stored": lambda members: zip_of(members, zipfile.ZIP_STORED),
    "deflated": zip_of,
    "nested": lambda members: zip_of({"all.tgz": gzip.compress(tar_of(members))}),
}


def pages_in(out):
    return Counter(page for row in read_lines(out / "sessions.jsonl") for page in row["pages"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def logs(tmp_path):
    """Makes the folder `logs` with these files."""

    def fill(files):
        for name, content in files.items():
            (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "logs"

    return fill


@pytest.fixture
def replay(tmp_path):
    """Returns the pages in the sessions, and what the terminal showed."""

    def run(*arguments, out=tmp_path / "out"):
        shown = invoke("replay", *arguments, "--out", out, "--sessions-only", "--final")
        return pages_in(out), shown

    return run


@pytest.mark.parametrize("name", ["sessions.jsonl", "rejected.jsonl", "report.html"])
@pytest.mark.parametrize("way", ["itself", "folder", "symlink", "hard link"])
def test_an_input_is_never_overwritten(replay, logs, tmp_path, name, way):
    folder, link = logs({name: lines(click(session_id="s"))}), tmp_path / "link"
    (os.symlink if way == "symlink" else os.link)(folder / name, link)
    before = contents(folder)
    with pytest.raises(UserError, match=f"is an input.*{name}"):
        replay({"itself": folder / name, "folder": folder}.get(way, link), out=folder)
    assert contents(folder) == before


def test_redirected_input_is_never_overwritten(logs):
    folder = logs({"sessions.jsonl": lines(click())})
    with (folder / "sessions.jsonl").open("rb") as file:
        done = in_a_process("replay", "-", "--out", folder, "--sessions-only", stdin=file)
    assert b"is an input" in done.stderr
    assert (folder / "sessions.jsonl").read_text() == lines(click())


def test_a_follower_does_not_follow_its_own_output(logs, tmp_path):
    folder = logs({"rejected.jsonl": ""})
    options = "--out", folder, "--state", tmp_path / "state", "--listen", "no address"
    with pytest.raises(UserError, match="is an input"):
        invoke("run", "--follow", folder / "rejected.jsonl", *options)


@pytest.mark.parametrize("out", ["", "out"])
@pytest.mark.parametrize("state", ["", "state"])
@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet"])
def test_outputs_and_state_within_the_input_folder_are_not_read(logs, out, state, form):
    for day in (1, 2):
        folder = logs({f"{day}.log": log(range(10 * day - 10, 10 * day)) + b"noise\n"})
        options = "--out", folder / out, "--state", folder / state, "--set", f"output.format={form}"
        assert "skipped" not in invoke("replay", folder, *options, "--final")
    assert summary_in(folder / out)["read"] == 22


def test_other_files_in_a_folder_of_outputs_are_skipped_with_a_note(replay, logs):
    folder = logs({"a.log": log([1]), "out/visitors.csv": "visitor_id,ts\nv,soon\n"})
    found, shown = replay(folder, out=folder / "out")
    assert found == pages([1])
    assert f"{folder / 'out'} is skipped" in shown


def test_a_users_file_with_the_name_of_an_output_is_read(replay, logs):
    folder = logs({"sessions.csv": lines("session_id,ts,url", f"s,{TEN},/1")})
    assert replay(folder, out=folder)[0] == pages([1])


@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("length", [None, 100, 4096, 20_030])
def test_a_copy_of_a_log_or_of_its_start_counts_once(
    replay, save, tmp_path, length, order, with_state
):
    whole = log(range(400))
    files = [save(whole[:length], "access.log"), save(gzip.compress(whole), "access.log.gz")]
    found, shown = replay(*files[::order], *["--state", tmp_path / "state"] * with_state)
    assert found == pages(range(400))
    assert summary_in(tmp_path / "out")["read"] == 400
    assert "is skipped: all of it is also in" in shown


@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_files_that_only_begin_alike_lose_nothing(replay, save, tmp_path, order, with_state):
    numbers = [*range(300), 900], range(400), [*range(350), 901, *range(351, 400)]
    files = [save(log(each), f"{at}.log") for at, each in enumerate(numbers)]
    found, _ = replay(*files[::order], *["--state", tmp_path / "state"] * with_state)
    assert found.keys() == pages([*range(400), 900, 901]).keys()


def test_a_file_is_skipped_just_if_another_begins_with_it(save, small_blocks):
    from consumers.files.copies import find_copies
    from consumers.files.decompress import Source

    rng = random.Random(0)
    for _ in range(100):
        texts = [
            b"".join(rng.choices([b"a" * 2048, b"a" * 2047 + b"b", b"a"], k=rng.randint(1, 4)))
            for _ in range(8)
        ]
        files = {Source.of(save(text, str(at))): text for at, text in enumerate(texts)}
        copies = find_copies(list(files))
        longest = {
            t for t in texts if not any(other != t and other.startswith(t) for other in texts)
        }
        assert sorted(files[file] for file in files if file not in copies) == sorted(longest)
        assert all(files[kept].startswith(files[copy]) for copy, kept in copies.items())
        assert copies.keys().isdisjoint(copies.values())


def test_an_earlier_copy_in_a_later_run_is_skipped_with_a_note(replay, save, tmp_path):
    replay(save(log(range(400))), "--state", tmp_path / "state")
    found, shown = replay(save(log(range(300))), "--state", tmp_path / "state")
    assert found == pages(range(400))
    assert "begins like a longer file" in shown


@pytest.mark.parametrize("kind", ARCHIVERS)
def test_an_archive_gives_the_result_of_its_members(replay, save, tmp_path, kind):
    frame = pl.DataFrame({"user": ["p"], "ts": [TEN], "url": ["/200"]})
    frame.write_parquet(table := io.BytesIO())
    members = {
        "./logs/access.log": log(range(100)).rstrip(),
        "./logs/access.log.1.gz": gzip.compress(log(range(100, 200))),
        "./logs/access.log.gz": gzip.compress(log(range(50))),
        "./logs/error.log": ERROR_LOG,
        "__MACOSX/._access.log": b"\0\5\26\7",
        "clicks.parquet": table.getvalue(),
        "clicks.csv": b"user,ts,url\nc,01/02/2026 10:00,/201\nd,13/02/2026 10:00,/202\n",
    }
    found, shown = replay(save(ARCHIVERS[kind](members)))
    assert found == pages(range(203))
    assert summary_in(tmp_path / "out")["read"] == 203
    assert "/logs/error.log: " in shown


def test_an_archive_of_hidden_files_is_not_skipped_in_silence(replay, logs):
    folder = logs({"access.log": log([1]), "old.tar": tar_of({".logs/access.log": log([2])})})
    found, shown = replay(folder)
    assert found == pages([1])
    assert "old.tar: the archive holds no files to read" in shown


def test_many_archives_are_read_with_few_open_at_once(replay, logs):
    folder = logs({f"{at}.tgz": ARCHIVERS["tar.gz"]({"a.log": log([at])}) for at in range(9)})
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    assert replay(folder)[0] == pages(range(9))
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize("pack", [bytes, lambda tar: gzip.compress(tar, 0)], ids=["tar", "gzip"])
@pytest.mark.parametrize("length", [1100, 4000])
def test_a_cut_off_tar_gives_its_whole_lines_and_fails(replay, save, tmp_path, pack, length):
    packed = pack(tar_of({"a.log": log([0]), "b.log": log(range(1, 100))}))[:length]
    with pytest.raises(UserError, match=r"^[^;]*cut off[^;]*; what came before was read$"):
        replay(save(packed))
    assert pages_in(tmp_path / "out") == pages(range(packed.count(b" 200 512\n")))


def test_a_damaged_member_fails_the_run_after_the_others_are_read(replay, save, tmp_path):
    packed = ARCHIVERS["stored"]({"a.log": log([0]), "b.log": log([1])})
    with pytest.raises(UserError, match=r"a\.log: the archive is damaged"):
        replay(save(packed.replace(b"GET /0", b"GET /7")))
    assert pages_in(tmp_path / "out") == pages([1])


def locked(packed):
    flags = packed.index(b"PK\1\2") + 8
    return packed[:flags] + b"\1" + packed[flags + 1 :]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zip_of({"a.log": log([0])})[:-30], "unpack it"),
        (locked(zip_of({"a.log": log([0])})), "is encrypted.*unpack it"),
        (zip_of({"a": zip_of({"b": zip_of({"c": zip_of({"d": log([0])})})})}), "nested over 3"),
        (zip_of({}), "holds no files"),
        (zip_of({"error.log": ERROR_LOG}), r"nothing in .* can be read; .*error\.log"),
        (zip_of({"[Content_Types].xml": "<a/>", "xl/workbook.xml": "<b/>"}), "save it as CSV"),
        (zip_of({"docProps/app.xml": "<b/>", "[Content_Types].xml": "<a/>"}), "save it as CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "save it as CSV"),
    ],
    ids=["cut", "password", "deep", "empty", "no events", "xlsx", "reordered xlsx", "xls"],
)
def test_a_container_that_cannot_be_read_is_named(replay, save, content, cause):
    with pytest.raises(UserError, match=cause):
        replay(save(content))


def test_an_archive_in_a_pipe_is_to_be_unpacked(tmp_path):
    packed = ARCHIVERS["tar.gz"]({"a.log": log([0])})
    done = in_a_process("replay", "-", "--out", tmp_path, "--sessions-only", input=packed)
    assert done.stderr == b"streamclust: standard input: is a tar archive; unpack it\n"


@pytest.mark.parametrize("options", [[], ["--set", "input.format=combined"]])
@pytest.mark.parametrize("name", ["a.log", "error.log"])
@pytest.mark.parametrize(
    "content",
    [
        ERROR_LOG,
        lines(json.dumps({"level": "error", "ts": TEN, "msg": "no upstream"})),
        random.Random(0).randbytes(5000),
        zip_of({"[Content_Types].xml": "<a/>"}),
    ],
    ids=["text", "json", "binary", "xlsx"],
)
def test_a_file_without_events_is_skipped_only_among_others(
    replay, logs, tmp_path, name, content, options
):
    folder = logs({name: content, "access.log": ""})
    with pytest.raises(UserError, match=f"nothing in {folder} can be read; {folder / name}: "):
        replay(folder, *options)
    found, shown = replay(logs({"access.log": log(range(5))}), *options)
    assert found == pages(range(5))
    assert summary_in(tmp_path / "out")["read"] == 5
    assert f"skipped {folder / name}: " in shown
    with pytest.raises(UserError, match=name):
        replay(folder, folder / name, *options)


def test_a_folder_that_has_been_read_is_still_readable(replay, logs, tmp_path):
    folder = logs({"access.log": log([1]), "error.log": ERROR_LOG})
    for _ in range(2):
        assert replay(folder, "--state", tmp_path / "state")[0] == pages([1])


@pytest.mark.parametrize(
    ("content", "setting"),
    [
        (lines("user,ts,url", "u,01/02/2026 10:00,/"), "input.date_order"),
        (lines("user,ts,url", "u,2026-01-05,/"), "input.time"),
        (lines("who,ts,url", f"u,{TEN},/"), "input.visitor"),
        (lines(click(timestamp="soon")), "input.time"),
        (lines(click()).encode("utf-16"), "input.encoding"),
    ],
    ids=["order", "dates alone", "visitor", "time", "utf-16"],
)
def test_events_that_need_a_setting_stop_a_folder(replay, logs, content, setting):
    with pytest.raises(UserError, match=setting):
        replay(logs({"access.log": log([1]), "clicks": content}))


def test_produce_sends_each_event_of_a_folder_once(logs, monkeypatch):
    cluster = MagicMock()
    monkeypatch.setattr("consumers.kafka.connect.connect", lambda *_: cluster)
    packed = ARCHIVERS["tar.gz"]({"b.log": log([2]), "a.log": log([1])})
    folder = logs({"a.log": log([1]), "old.tgz": packed, "error.log": ERROR_LOG})
    invoke("produce", folder, "--brokers", "none", "--topic", "t", "--set", "input.format=combined")
    batches = [call.args[0] for call in cluster.writer().send.call_args_list]
    assert [value for batch in batches for value in batch.values] == log([1, 2]).splitlines()


def test_a_link_to_a_folder_is_not_skipped_in_silence(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.jsonl").write_text(
        '{"visitor_id": "a", "timestamp": 1767607200, "url": "/"}'
    )
    (tmp_path / "logs/old").symlink_to(tmp_path)
    assert "old: skipped" in invoke("replay", tmp_path / "logs", "--out", tmp_path / "out")


def test_produce_sends_the_rows_of_a_parquet_file_in_order_of_time(tmp_path):
    times = [1_767_607_200 + second * 7919 % 1000 for second in range(1000)]
    rows = pl.DataFrame({"visitor_id": "v", "timestamp": times, "url": "/"})
    rows.write_parquet(path := tmp_path / "export.parquet", row_group_size=100)
    writer = Mock()
    send_chunks(writer, "clicks", read_chunks(path, InputSettings()), speed=None)
    values = [value for call in writer.send.call_args_list for value in call.args[0].values]
    assert [json.loads(value)["timestamp"] for value in values] == sorted(times)
