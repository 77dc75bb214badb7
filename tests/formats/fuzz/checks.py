"""What the cases share: damage, and the properties that hold for every reader."""

import numpy as np

from streamclust.columns.text import invalid_rows
from streamclust.formats.events import REJECTION_REASONS
from streamclust.formats.records import RawRecords
from tests.formats.reading import rows_of
from tests.sessions.test_intake import new_intake

PIECES = [
    *(bytes([byte]) for byte in b'"\\{}[],:;-+./% \t\r\n#?&=@0e\0\xff\xc3\xed'),
    *(b"\\u", b"\\ud83d", b"\\x", b"%C3", b"::", b" - ", b'""', b"9" * 25, b"null", b"://"),
    *(b" HTTP/1.1", b"\n{", b'" 200 '),
]
_SPACE = bytes(range(33))
_MISSING_VALUES = (
    *(b"-", b"null", b"none", b"nan", b"n/a", b"na", b"<na>", b"\\n", b"(null)", b"(not set)"),
    *(b"undefined", b"[object object]", b"00000000-0000-0000-0000-000000000000"),
)


def damaged(text, rng, times):
    """`text` as bytes, with pieces put in, taken out or repeated, and sometimes cut short."""
    data = bytearray(text.encode() if isinstance(text, str) else text)
    for _ in range(times):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        pieces = b"", rng.choice(PIECES), rng.randbytes(1), data[other : other + rng.randint(1, 40)]
        data[at : at + rng.choice([0, 0, 1, 1, 3, 10])] = rng.choices(pieces, [3, 5, 1, 1])[0]
    return bytes(data[: rng.randint(0, len(data))] if times and rng.random() < 0.2 else data)


def some_damaged(texts, rng):
    return [damaged(text, rng, rng.choice([0, 0, 0, 1, 1, 3])) for text in texts]


def some_text(rng, pieces, most=5):
    return "".join(rng.choices(pieces, k=rng.randint(0, most)))


def tidied(fields):
    """The fields that have a value, as the manual defines that. They are given as bytes."""
    stripped = {name: text.strip(_SPACE) for name, text in fields.items()}
    return {name: text for name, text in stripped.items() if text and not _is_nothing(text)}


def _is_nothing(text):
    return (
        any(
            len(text) == len(word) and text[:8].lower() == word[:8] for word in _MISSING_VALUES[:-1]
        )
        or text == _MISSING_VALUES[-1]
    )


def fields_of(reader, records):
    """For each record, the bytes of its fields that have a value, or None if it is malformed."""
    before = records.data.tobytes()
    cells = reader.read(records)
    assert records.data.tobytes() == before
    found = [None if fault else {} for fault in cells.faults]
    for column, field in enumerate(cells.fields):
        data, starts, ends = cells.column(column)
        for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
            if start != end and found[row] is not None:
                assert records.start[row] <= start < end <= records.end[row]
                found[row][reader.names[field]] = data[start:end].tobytes()
    return found


def check_balance(events, numbers):
    """Every record is an event or a rejection, and every event is a click or is counted."""
    taken = new_intake(keep_host=True, keep_parameters=["q"]).take(events)
    assert len(taken.clicks) + sum(taken.dropped.values()) == len(events)
    assert sorted([*events.record, *(each.record for each in events.rejected)]) == numbers
    assert all(each.reason in REJECTION_REASONS for each in events.rejected)
    assert all(row["visitor"] for row in rows_of(events))
    assert not invalid_rows(taken.clicks.names).any()


def outcomes_of(events):
    """The event or rejection of each record, in order and without its number."""
    outcomes = {row["record"]: row | {"record": 0} for row in rows_of(events)}
    outcomes |= {each.record: each._replace(record=0) for each in events.rejected}
    return [outcomes[record] for record in sorted(outcomes)]


def check_any_batch(decode, values, rng):
    """A value has the same outcome among all, among a few in another order, and alone.

    A value that is alone has a buffer to itself, so bounds checks see any read past its end.
    """
    events = decode(values)
    check_balance(events, list(range(len(values))))
    expected = outcomes_of(events)
    rows = range(len(values))
    batches = [rng.choices(rows, k=len(rows)), *(rng.choices(rows, k=size) for size in (2, 3))]
    for batch in batches + [[row] for row in rng.sample(rows, min(len(rows), 8))]:
        for row, found in zip(
            batch, outcomes_of(decode([values[at] for at in batch])), strict=True
        ):
            assert found == expected[row], (values[row], found, expected[row])


def cut_in_blocks(cutter, content, rng):
    """The number and bytes of each record, where `content` arrives in blocks that end anywhere."""
    ends = sorted(rng.randint(0, len(content)) for _ in range(rng.choice([0, 1, 5, 30])))
    found, done = [], 0
    for end, final in [*((end, False) for end in ends), (len(content), True)]:
        records, used = cutter.cut(np.frombuffer(bytearray(content[done:end]), np.uint8), final)
        found += zip(records.number.tolist(), records.to_list(), strict=True)
        done += used
    return found


def check_fields(reader, values, expected):
    for value, found, wanted in zip(
        values, fields_of(reader, RawRecords.of(values)), expected, strict=True
    ):
        assert found == tidied(wanted), (value, found, wanted)
