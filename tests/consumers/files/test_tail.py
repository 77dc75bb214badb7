import gzip
import itertools
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumers.files.tail import LINGER_SECONDS, Follower
from streamclust.errors import UserError
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, lines, log_line


class Log:
    """A log, the server and rotator that change it, and its follower."""

    def __init__(self, folder):
        self.path = folder / "access.log"
        self.path.touch()
        self.now, self.written, self.seen = 0.0, [], []
        self._rotations = itertools.count(1)
        self.follower = Follower(self.path, InputSettings(), clock=lambda: self.now)

    def append(self, text, path=None):
        with (path or self.path).open("a") as file:
            file.write(text)

    def write(self, path=None):
        self.written.append(f"/{len(self.written)}")
        self.append(lines(log_line(url=self.written[-1])), path)

    def poll(self):
        while chunks := self.follower.poll():
            batches = [chunk.decode() for chunk in chunks]
            assert not any(events.rejected for events in batches)
            self.seen += [url for events in batches for url in events.url.to_list()]
        return self.seen

    def restart(self):
        known = [list(position) for position in self.follower.positions]
        self.follower.close()
        self.follower = Follower(self.path, InputSettings(), known, lambda: self.now)

    def rename(self):
        rotated = self._rotated(self.path.rename)
        self.path.touch()
        return rotated

    def compress(self):
        self._rotated(lambda copy: copy.write_bytes(gzip.compress(self.path.read_bytes())))
        self.path.unlink()
        self.path.touch()

    def copy_and_truncate(self):
        self.write()
        self.poll()
        self.write()
        self._rotated(lambda copy: copy.write_bytes(self.path.read_bytes()))
        os.truncate(self.path, 0)

    def _rotated(self, make):
        number = next(self._rotations)
        make(rotated := self.path.with_name(f"access.log-{number}"))
        os.utime(rotated, (number, number))
        return rotated


@pytest.fixture
def log(tmp_path):
    followed = Log(tmp_path)
    yield followed
    followed.follower.close()


def test_half_a_line_waits_for_its_end(log):
    for url in ("/a", "/b"):
        log.append(log_line(url=url)[:-2])
        assert url not in log.poll()
        log.append("12\n")
    assert log.poll() == ["/a", "/b"]


def test_a_renamed_log_is_read_while_the_server_still_writes_to_it(log):
    log.write()
    log.poll()
    rotated = log.rename()
    log.write()
    log.poll()
    log.write(rotated)
    log.append(log_line(url="/unended"), rotated)
    assert log.poll() == ["/0", "/1", "/2"]
    log.now += LINGER_SECONDS + 1
    assert log.poll()[3:] == ["/unended"]


def test_a_log_that_was_truncated_and_has_grown_again_is_read_from_its_start(log):
    log.write()
    log.poll()
    os.truncate(log.path, 0)
    log.write()
    log.write()
    assert log.poll() == ["/0", "/1", "/2"]


def test_a_header_is_remembered_across_a_restart(log):
    for text in ("Clicks\n", "user,ts,url\n", f"u,{TEN},/a\n", f"u,{TEN},/b\n"):
        log.append(text)
        log.poll()
        log.restart()
    assert log.poll() == ["/a", "/b"]


def test_logs_rotated_before_the_first_start_are_left_alone(log):
    log.write()
    log.rename()
    log.write()
    assert log.poll() == ["/1"]


def test_a_missing_log_is_an_error(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        Follower(tmp_path / "absent", InputSettings())


STEPS = ["write", "write", "poll", "restart", "rename", "compress", "copy_and_truncate"]


@given(st.lists(st.sampled_from(STEPS), max_size=15))
def test_each_line_is_read_once_whatever_happens_to_the_log(tmp_path_factory, steps):
    log = Log(tmp_path_factory.mktemp("logs"))
    for step in ("write", "poll", *steps, "poll"):
        getattr(log, step)()
    log.follower.close()
    assert sorted(log.seen) == sorted(log.written)
