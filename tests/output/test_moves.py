"""The `track` calls of several audiences, which are made in one frame."""

import io
import json
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamclust.columns.strings import Strings
from streamclust.output.moves import track_calls
from streamclust.output.tables import json_lines, write_text
from streamclust.visitors.audiences import Moves

ids = st.text('a"\\,\n\r}é', min_size=1, max_size=4)
visitors = st.lists(st.tuples(ids, ids | st.just(""), st.booleans()), max_size=4)


def moves_of(serial, audience, rows):
    columns = (Strings.of(row[column] for row in rows) for column in (0, 1))
    entered = np.array([row[2] for row in rows], np.bool_)
    return Moves(audience, *columns, entered, np.arange(len(rows)), serial)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["a", "b-2"]), visitors), max_size=4))
def test_calls_made_together_are_those_made_alone_in_a_file_and_on_a_topic(audiences):
    batches = [moves_of(serial, *audience) for serial, audience in enumerate(audiences)]
    with patch("streamclust.output.moves.PART", 5):
        frames = list(track_calls(batches))
    lines = [line for frame in frames for line in json_lines(frame)]
    assert lines == [
        line for it in batches for rows in track_calls([it]) for line in json_lines(rows)
    ]

    file = io.BytesIO()
    for frame in frames:
        write_text(frame, "jsonl", file, is_first=True)
    assert file.getvalue() == b"".join(line + b"\n" for line in lines)

    found = [(it["anonymousId"], it["userId"], it["properties"]) for it in map(json.loads, lines)]
    assert found == [
        (visitor, user or None, {name: has_entered, "audience_key": name})
        for name, rows in audiences
        for visitor, user, has_entered in rows
    ]
