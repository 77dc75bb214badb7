"""Runs commands as a user would, and reads what they leave."""

import json
import subprocess
import sys

from click.testing import CliRunner

from streamclust.cli.main import streamclust

COMMAND = [sys.executable, "-m", "streamclust"]
UNLABELLED = ("session_id", "visitor_id", "start", "end", "events", "pages", "features")


def in_a_process(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=600, check=False, **options)


def invoke(*arguments):
    result = CliRunner().invoke(streamclust, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def replay(lines, out, *options):
    """Replay `lines` from a file beside `out`, and return `out`."""
    source = out.with_suffix(".input")
    source.write_bytes(b"".join(lines))
    invoke("replay", source, "--out", out, *options)
    return out


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def sessions_in(*outs):
    """What "the same sessions" compares, in order of id."""
    rows = [row for out in outs for row in read_lines(out / "sessions.jsonl")]
    return sorted(([row[key] for key in UNLABELLED] for row in rows), key=lambda row: row[0])


def members_by(*files):
    """The visitors and audiences that files of moves end with. Entries and exits must alternate."""
    rows, members = [row for path in files for row in read_lines(path)], set()
    assert len({row["messageId"] for row in rows}) == len(rows)
    for row in rows:
        pair = row["anonymousId"], row["properties"]["audience_key"]
        assert row["event"] == ("Audience Exited" if pair in members else "Audience Entered"), pair
        members ^= {pair}
    return members


def summary_in(out):
    return json.loads((out / "summary.json").read_text())


def click(visitor, timestamp, url="/", **more):
    event = {"visitor_id": visitor, "timestamp": timestamp, "url": url, **more}
    return json.dumps(event).encode() + b"\n"
