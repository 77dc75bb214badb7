import gzip

import pytest

from consumers.files.read import read_chunks
from consumers.files.tail import Follower
from streamclust.errors import UserError
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, click, decode, lines, log_line, read, reasons_of
from tests.replay.running import invoke, summary_in

ENCODINGS = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "windows-1252"]
URLS = [f"/café/{at}/€" for at in range(600)]
LOG = lines(*(log_line(url=url) for url in URLS))
TABLE = lines("user;ts;url", *(f"u;{TEN};{url}" for url in URLS))
JSON = lines(*(click(url="URL").replace("URL", url) for url in URLS))


def urls_of(chunks):
    return [url for chunk in chunks for url in chunk.decode().url.to_list()]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", [LOG, TABLE, JSON], ids=["log", "table", "json"])
def test_a_file_is_read_in_the_encoding_that_is_set(save, text, encoding):
    for pack in (bytes, gzip.compress):
        assert read(save(pack(text.encode(encoding))), encoding=encoding).url.to_list() == URLS


@pytest.mark.parametrize("encoding", ENCODINGS[:-1])
@pytest.mark.parametrize("form", ["auto", "json", "csv"])
def test_wide_text_is_named_and_not_guessed(save, encoding, form):
    with pytest.raises(UserError, match=f"set input.encoding={encoding}$"):
        read(save(JSON.encode(encoding)), format=form)


def test_a_few_lines_in_another_encoding_are_explained_once(save, tmp_path):
    rows = [f"u{at},{TEN},/{'é' if at % 100 == 50 else 'e'}" for at in range(300)]
    path = save(lines("user,ts,url", *rows).encode("cp1252"))
    arguments = "replay", path, "--out", tmp_path / "out", "--sessions-only"
    shown = invoke(*arguments)
    assert f"{path}: line 52 and any like it are rejected, as they are not UTF-8" in shown
    assert shown.count("windows-1252") == 1
    invoke(*arguments, "--set", "input.encoding=windows-1252")
    assert summary_in(tmp_path / "out")["accepted"] == 300


@pytest.mark.parametrize(("encoding", "bad"), [("cp1252", b"\x81"), ("utf-16-le", b"\0\xd8")])
def test_bytes_that_fit_no_character_cost_only_their_record(save, encoding, bad):
    content = lines(click("a"), click("b#"), click("c")).encode(encoding)
    events = read(save(content.replace("#".encode(encoding), bad)), encoding=encoding)
    assert (events.visitor.to_list(), reasons_of(events)) == (["a", "c"], {2: "malformed"})


def test_an_encoding_that_cannot_apply_is_refused(save):
    with pytest.raises(UserError, match=r"does not fit input\.encoding"):
        read(save(JSON), encoding="utf-16")
    for name in ("klingon", "base64", ""):
        with pytest.raises(ValueError, match="expected a text encoding"):
            InputSettings(encoding=name)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("first", [3, 500])
def test_reading_goes_on_from_a_position(save, encoding, first):
    settings, start = InputSettings(encoding=encoding), lines(*LOG.splitlines()[:first])
    *_, last = read_chunks(save(start.encode(encoding)), settings)
    rest = read_chunks(save(gzip.compress(LOG.encode(encoding))), settings, [list(last.position)])
    assert urls_of(rest) == URLS[first:]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("plain_lines", [0, 400])
def test_a_file_is_not_read_again_under_another_encoding(save, order, plain_lines):
    before, after = [InputSettings(), InputSettings(encoding="cp1252")][::order]
    path = save((lines(*[log_line()] * plain_lines) + LOG).encode("cp1252"))
    *_, last = read_chunks(path, before)
    with pytest.raises(UserError, match=f"was read before as {before.encoding}"):
        list(read_chunks(path, after, [last.position]))


def test_a_change_of_encoding_that_alters_nothing_keeps_the_position(save):
    *_, last = read_chunks(save(lines(log_line())), InputSettings())
    path = save((lines(log_line()) + LOG).encode("cp1252"))
    assert read(path, [last.position], encoding="cp1252").url.to_list() == URLS


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_log_is_followed_through_half_characters_restarts_and_rotation(save, encoding):
    content, settings, known, seen = LOG.encode(encoding), InputSettings(encoding=encoding), [], []

    def follow():
        follower = Follower(path, settings, known)
        while chunks := follower.poll():
            seen.extend(urls_of(chunks))
        known[:] = follower.positions
        follower.close()

    for length in (1, 333, 1001, 30_001):
        path = save(content[:length], "access.log")
        follow()
    save(gzip.compress(content), "access.log.1.gz")
    save(lines(log_line(url="/né")).encode(encoding), "access.log")
    follow()
    assert seen == [*URLS, "/né"]


def test_kafka_values_are_utf8_whatever_the_files_were(save):
    chunks = read_chunks(save(TABLE.encode("utf-16")), InputSettings(encoding="utf-16"))
    values = [value for chunk in chunks for value in chunk.values()]
    assert decode(*values, encoding="utf-16").url.to_list() == URLS
