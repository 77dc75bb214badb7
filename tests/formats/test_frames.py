"""Rows read from Arrow, compared with the same rows as JSON."""

import json
import random
from dataclasses import fields, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from consumers.files import parquet_rows
from consumers.files.decompress import Source
from consumers.files.read import cut_file, read_chunks
from streamclust.columns.strings import Strings
from streamclust.formats.envelopes.decoder import merge_events, named_decoder
from streamclust.formats.frames import FrameRecords
from streamclust.formats.values import ValueDecoder, events_from_frame
from streamclust.runner.checks.fields import fields_of_records
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, read, reasons_of
from tests.formats.test_tables import clicks_in

TEXT = pa.string()
TEXTS = ["a", "b", "/é", ' "x"\n', "", "null", "(not set)", "12.5", "page_view", "purchase"]
KEYS = ["page_location", "Page Referrer", "value", "medium", "transaction_id", "$current_url", "z"]
VALUE = pa.struct({"string_value": TEXT, "int_value": pa.int64(), "double_value": pa.float64()})
PAGE = pa.struct({"URL": TEXT, "title": TEXT, "referrer": pa.large_string()})
COLUMNS = {
    "user_pseudo_id": TEXT,
    "distinct_id": pa.int16(),
    "messageId": TEXT,
    "event_name": TEXT,
    "url": pa.large_list(TEXT),
    "unwanted": pa.list_(PAGE),
    "status": pa.bool_(),
    "event_params": pa.list_(pa.struct({"value": VALUE, "key": TEXT})),
    "properties": pa.map_(TEXT, TEXT),
    "context": pa.struct({"page": PAGE, "device": pa.list_(pa.struct({"type": TEXT}))}),
    "device": pa.struct({"category": TEXT, "other": pa.int8()}),
}


def some_value(kind, rng, choices=TEXTS):
    if rng.random() < 0.15:
        return None
    if pa.types.is_struct(kind):
        return {
            it.name: some_value(it.type, rng, KEYS if it.name == "key" else TEXTS) for it in kind
        }
    if pa.types.is_map(kind):
        return {key: some_value(TEXT, rng) for key in rng.sample(KEYS, 3)}
    if pa.types.is_nested(kind):
        return [some_value(kind.value_type, rng) for _ in range(rng.randrange(6))]
    if pa.types.is_integer(kind):
        return rng.choice([0, -7, 120, -(1 << kind.bit_width - 1)])
    if pa.types.is_floating(kind):
        return rng.choice([1.0, -2.25, 1e21, float("nan")])
    return rng.random() < 0.5 if pa.types.is_boolean(kind) else rng.choice(choices)


def plain(events):
    columns = (getattr(events, field.name) for field in fields(events))
    return [it.to_list() if isinstance(it, Strings) else str(list(it)) for it in columns]


@pytest.mark.parametrize("seed", range(10))
def test_any_rows_decode_as_their_json_does(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    kinds = dict(rng.sample(list(COLUMNS.items()), 8)) | {"user": TEXT}
    rows = [
        {"ts": TEN + at} | {name: some_value(kind, rng) for name, kind in kinds.items()}
        for at in range(90)
    ]
    table = pa.Table.from_pylist(rows, pa.schema({"ts": pa.int64()} | kinds))
    settings = InputSettings(**rng.choice([{}, {}, {"page": "context.page.title,auto"}]))
    values = [json.dumps(row).replace("NaN", "null") for row in rows]
    expected = ValueDecoder(settings).decode([value.encode() for value in values])
    assert len(expected) > 20

    records = FrameRecords.of(table.to_batches()[0], settings)
    decoder = named_decoder("json", settings)
    is_odd = records.number[33:] % 2 > 0
    parts = [records.take(slice(33)), *map(records.take(slice(33, None)).take, (is_odd, ~is_odd))]
    assert plain(merge_events([decoder.decode(part) for part in parts])) == plain(expected)
    assert plain(decoder.decode(records)) == plain(expected)
    if "properties" not in kinds or hasattr(pl, "Map"):  # Polars 1 writes a map as a list.
        assert plain(decoder.decode(records.as_text())) == plain(expected)

    monkeypatch.setattr(parquet_rows, "_STEP_ROWS", 8)
    monkeypatch.setattr(parquet_rows, "_BATCH_ROWS", rng.choice([32, 1000]))
    monkeypatch.setattr(parquet_rows, "_DICTIONARY_BYTES", rng.choice([0, 150, 1000]))
    options = {"row_group_size": rng.choice([2, 50, 90]), "use_dictionary": rng.random() < 0.5}
    pq.write_table(table, path := tmp_path / "rows", **options)
    chunks = cut_file(Source.of(path), settings, ())
    batches = [decoder.decode(replace(it.records, number=it.numbers - 1)) for it in chunks]
    assert plain(merge_events(batches)) == plain(expected)


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        (pa.array([Decimal("1.50")]), "1.50"),
        (pa.array([date(2026, 1, 5)]), "2026-01-05"),
        (pa.array([datetime(2026, 1, 5, tzinfo=UTC)], pa.timestamp("s", "+05:30")), None),
        (pa.array([b"\xff" * 16], pa.uuid()), "ff" * 16),
        (pa.array([[b"a"]]), "a"),
        (pa.array([b"a"]).dictionary_encode(), "a"),
        (pa.array([["a", "b"]], pa.list_(TEXT, 2)), "b"),
        (pa.array(["a"], pa.string_view()), "a"),
        (pa.array(['"a"'], pa.json_()), '"a"'),
    ],
)
def test_a_nested_value_of_any_type_is_read_as_it_is_sent(tmp_path, array, text):
    page = pa.StructArray.from_arrays([array], ["url"])
    pq.write_table(pa.table({"user": ["u"], "ts": [TEN], "page": page}), path := tmp_path / "rows")
    [chunk] = read_chunks(path, InputSettings())
    sent = ValueDecoder(InputSettings()).decode(chunk.values())
    expected = [("u", TEN, text or "2026-01-05T00:00:00+00:00")]
    assert clicks_in(chunk.decode()) == clicks_in(sent) == expected


def test_only_wanted_members_are_read_unless_a_setting_is_mistyped(tmp_path):
    row = {"user": "u", "ts": TEN, "context": {"page": {"url": "/", "title": "t"}}, "other": 1}
    pq.write_table(pa.Table.from_pylist([row]), path := tmp_path / "rows")
    for settings, more in ({}, []), ({"category": "context.page.titel"}, ["context.page.title"]):
        [chunk] = read_chunks(path, InputSettings(**settings))
        names = fields_of_records(chunk.decoder, chunk.records)
        assert set(names) == {"user", "ts", "context.page.url", *more}


def test_a_row_with_too_much_text_costs_only_itself(tmp_path):
    frame = pl.DataFrame({"user": "u", "ts": TEN, "url": ["/", "/" * (1 << 20)]})
    frame.write_parquet(tmp_path / "rows")
    assert reasons_of(read(tmp_path / "rows")) == {2: "too_large"}


def test_a_frame_with_no_rows_or_no_known_column_gives_no_events():
    frame = pl.DataFrame({"user": ["u"], "ts": [TEN], "url": ["/"]})
    assert not len(events_from_frame(frame.clear(), InputSettings()))
    events = events_from_frame(pl.DataFrame({"a": np.arange(2)}), InputSettings())
    assert reasons_of(events) == dict.fromkeys((0, 1), "missing_field")


@pytest.mark.parametrize(
    ("users", "name"),
    [
        (pl.Series([UUID(int=1), UUID(int=1)], dtype=pl.Object), str(UUID(int=1))),
        (pl.Series([{"id": 2**70}] * 2, dtype=pl.Struct({"id": pl.Int128})), str(2**70)),
    ],
    ids=["objects", "wide-integers"],
)
def test_ids_of_a_type_that_arrow_lacks_are_read_as_text(users, name):
    frame = pl.DataFrame({"user": users, "ts": TEN, "url": "/"})
    assert events_from_frame(frame, InputSettings()).visitor.to_list() == [name] * 2


def test_a_map_with_numbers_for_keys_can_be_sent_on():
    properties = pa.array([[(1, "a")]], pa.map_(pa.int32(), TEXT))
    batch = pa.record_batch({"user": ["v"], "ts": [TEN], "url": ["/"], "properties": properties})
    [line] = FrameRecords.of(batch, InputSettings()).to_list()
    assert b'"1"' in line


def test_long_values_that_lie_together_make_no_large_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "_BATCH_BYTES", 10_000)
    pq.write_table(pa.table({"url": ["x" * 1000] * 50 + ["/"] * 5000}), tmp_path / "rows.parquet")
    with (tmp_path / "rows.parquet").open("rb") as file:
        urls = [batch["url"].to_pylist() for batch in parquet_rows.ParquetRows(file).batches()]
    assert sum(map(len, urls)) == 5050
    assert max(sum(map(len, part)) for part in urls) <= 10_000
