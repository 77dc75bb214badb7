import json
import random
from datetime import datetime
from urllib.parse import unquote

import pytest

from consumers.files.folders import expand
from tests.formats.reading import micros, read, read_content, reasons_of, rows_of
from tests.replay.running import invoke, summary_in
from tests.sessions.test_intake import new_intake


def test_every_sample_is_read_whole_with_no_settings(public_data):
    samples = [path for path in expand([public_data / "formats"]) if "expected" not in path.name]
    assert len(samples) >= 16
    for path in samples:
        events = read(path)
        assert len(events), path
        assert not events.rejected, path


@pytest.mark.parametrize(
    "name", ["apache/test.log", "apache/test-vhost.log", "nginx/test.log", "iis/test.log"]
)
def test_samples_agree_with_filebeats_fields(public_data, name):
    path = public_data / "formats" / name
    expected = json.loads(path.with_name(f"{path.name}-expected.json").read_text())
    for row, fields in zip(rows_of(read(path)), expected, strict=True):
        fields = {key: value for key, value in fields.items() if value != "-"}
        assert row["time"] == micros(datetime.fromisoformat(fields["@timestamp"]))
        assert row["status"] == fields["http.response.status_code"]
        assert row["user_agent"] == fields.get("user_agent.original", "")
        assert row["visitor"].startswith(
            fields.get("source.ip") or fields.get("source.address", "")
        )
        assert unquote(row["url"]).startswith(
            fields.get("url.original") or fields.get("url.path", "")
        )


def test_the_nasa_log_is_accepted_whole(public_data):
    intake = new_intake({"enabled": False})
    parts = [read(path) for path in expand([public_data / "logs" / "nasa"])]
    assert sum(len(intake.take(events).clicks) for events in parts) == 267_838
    assert len({visitor for events in parts for visitor in events.visitor.to_list()}) == 19_045


def test_the_shuffled_nasa_log_gives_the_same_sessions_in_any_memory(public_data, tmp_path):
    def sessions(source, memory_mb):
        settings = ["--set", "filters.enabled=false", "--set", f"replay.memory_mb={memory_mb}"]
        invoke("replay", source, "--out", tmp_path / "out", "--sessions-only", *settings)
        assert summary_in(tmp_path / "out")["sessions"] == 25_579
        return (tmp_path / "out" / "sessions.jsonl").read_bytes()

    ordered, shuffled = public_data / "logs" / "nasa", tmp_path / "shuffled.log"
    lines = [line for path in expand([ordered]) for line in read_content(path).split(b"\n")]
    shuffled.write_bytes(b"\n".join(random.Random(0).sample(lines, len(lines))))
    assert len({sessions(ordered, 256), sessions(shuffled, 256), sessions(shuffled, 1)}) == 1


def test_the_blog_log_loses_only_its_cut_line(public_data):
    events = read(public_data / "logs" / "blog_combined.log.gz")
    assert (len(events), reasons_of(events)) == (9_999, {8_899: "malformed"})
