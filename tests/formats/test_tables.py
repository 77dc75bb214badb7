import csv
import gzip
import io
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumers.files.read import read_chunks
from streamclust.errors import UserError
from streamclust.formats.decoder import Decoder
from streamclust.formats.readers.delimited import DelimitedReader
from streamclust.formats.records import RawRecords
from streamclust.formats.tables import parse_table
from streamclust.formats.values import events_from_frame
from streamclust.settings.input import InputSettings
from tests.formats.reading import TEN, decode, lines, micros, read, read_content, reasons_of

START = datetime(2026, 1, 5, 10, tzinfo=UTC)
ROWS = [(f"u{at % 3}", START + timedelta(hours=7 * at), f'/p,{at};"é"') for at in range(40)]
EXPECTED = [(user, micros(time), page) for user, time, page in ROWS]


def table(header=("user_id", "ts", "page_url"), spelling="%Y-%m-%d %H:%M:%S", rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerows(
        [header, *((user, time.strftime(spelling), page) for user, time, page in rows)]
    )
    return text.getvalue()


def clicks_in(events):
    assert not events.rejected
    return list(
        zip(events.visitor.to_list(), events.time.tolist(), events.url.to_list(), strict=True)
    )


MESSY = {
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "Windows": "\ufeff" + table(lineterminator="\r\n"),
    "old Mac": table(lineterminator="\r"),
    "empty rows": "\n,,\n" + table().replace("\nu1", "\n\n,,\nu1") + ",,\n \n",
    "title": "Clicks of January\nExported by: me\n\n" + table(),
    "padded title": "Clicks;;\n;;\n" + table(delimiter=";"),
    "separator hint": "sep=;\n" + table(delimiter=";"),
}
RESPELLED = {
    "header case": table(header=(" User ID", "TS", "Page-URL")),
    "day first": table(spelling="%d.%m.%Y %H:%M"),
    "month first": table(spelling="%m/%d/%y %I:%M:%S %p"),
    "month names": table(spelling="%d %B %Y, %H:%M"),
}


@pytest.mark.parametrize("name", [*MESSY, *RESPELLED])
@pytest.mark.usefixtures("small_blocks")
def test_a_table_as_people_save_it_gives_the_clean_events(save, name):
    assert clicks_in(read(save((MESSY | RESPELLED)[name]))) == EXPECTED


@pytest.mark.parametrize("name", MESSY)
def test_a_table_as_people_save_it_gives_the_clean_frame(save, name):
    frame = parse_table(read_content(save(gzip.compress(MESSY[name].encode()))), name)
    assert frame.equals(pl.read_csv(table().encode(), infer_schema=False))


def test_dates_that_fit_two_orders_stop_the_run(save):
    path = save(table(spelling="%d/%m/%Y %H:%M", rows=ROWS[:5]))
    with pytest.raises(UserError, match=r"line 2: .*'05/01/2026 10:00'.*input\.date_order"):
        read(path)
    assert clicks_in(read(path, date_order="dmy")) == EXPECTED[:5]


def test_dates_in_both_orders_stop_the_run(save):
    with pytest.raises(UserError, match="no one order"):
        read(save(lines("user,ts,url", "a,13/01/2026 10:00,/", "a,01/13/2026 10:00,/")))


def test_date_and_time_may_be_two_columns(save):
    events = read(
        save(lines("Date,Time,Customer ID,Item ID", "2026-01-05,10:00,7,81", "2026-01-05,,7,82"))
    )
    assert (events.time.tolist(), events.url.to_list()) == ([TEN], ["81"])
    assert reasons_of(events) == {3: "missing_field"}


@pytest.mark.parametrize(
    ("separator", "mark", "values"),
    [
        (";", "auto", [0.125, 12.5, 1234.5]),
        (";", ",", [1234, 2500, 1.234, 0.125, 12.5, 1234.5]),
        (";", ".", [1.234, 2.5, 1234, 0.125, 12.5, 1234.5]),
        (",", "auto", [1.234, 0.125, 12.5, 1234.5]),
    ],
)
def test_a_value_in_doubt_is_rejected_unless_the_mark_is_set(save, separator, mark, values):
    cells = ["1.234", "2.500 €", '"1,234"', "0.125", "12.50", '"1.234,50"']
    rows = [("user", "ts", "url", "value"), *(("a", str(TEN), "/", cell) for cell in cells)]
    path = save(lines(*map(separator.join, rows)))
    events = read(path, decimal_mark=mark)
    assert events.value.tolist() == values
    assert all("input.decimal_mark" in rejection.detail for rejection in events.rejected)
    chunks = read_chunks(path, InputSettings(decimal_mark=mark))
    sent = [value for chunk in chunks for value in chunk.values()]
    assert decode(*sent, decimal_mark=mark).value.tolist() == values


def test_a_broken_row_costs_only_itself(save):
    good = f'a,{TEN},"/x\n/y"'
    rows = [good, f'b,{TEN},"/open', good, f"c,{TEN},/too,many", "d", f'e,{TEN},/5"', good]
    events = read(save(lines("user,ts,url", *rows)))
    assert events.record.tolist() == [2, 5, 9, 10]
    assert reasons_of(events) == {4: "malformed", 7: "malformed", 8: "missing_field"}


@pytest.mark.parametrize(
    ("header", "settings", "message"),
    [
        (("who", "ts", "url"), {}, r"no visitor found; input\.visitor .*'who', 'ts', 'url'"),
        (("who", "when", "what"), {}, r"no column is recognised among 'who'.*input\.time"),
        (("user", "ts", "url"), {"page": "paeg"}, r"input\.page names 'paeg', but the fields are"),
    ],
)
def test_a_missing_column_is_named_with_its_setting(save, header, settings, message):
    with pytest.raises(UserError, match=message):
        read(save(table(header)), **settings)


def test_rows_travel_as_values_that_give_the_same_events(save):
    settings = {"visitor": "who", "time": "when"}
    chunks = read_chunks(save(table(("Who", "When", "Page URL"))), InputSettings(**settings))
    values = [value for chunk in chunks for value in chunk.values()]
    assert clicks_in(decode(*values, **settings)) == EXPECTED


cells = st.text('ab,;"\n é', max_size=6)


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;\t"))
def test_cells_are_read_as_pythons_csv_wrote_them(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["note", "user", "ts", "url"])
        writer.writerows([note, "u", TEN, f"/{page}/"] for note, page in rows)
    assert clicks_in(read(path)) == [("u", TEN, f"/{page}/") for _, page in rows]


FRAME = pl.DataFrame(ROWS, schema=["User ID", "ts", "url"], orient="row")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.with_columns(pl.col("ts").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns")),
        FRAME.with_columns(
            pl.col("ts").dt.replace_time_zone(None), pl.col("url").cast(pl.Categorical)
        ),
        FRAME.select(pl.col("ts").dt.epoch("ms"), "User ID", page=pl.struct("url")),
        FRAME.with_columns(pl.col("url").cast(pl.Binary)),
    ],
    ids=["plain", "zoned", "naive", "nested", "binary"],
)
def test_frames_and_parquet_files_are_read_by_type(tmp_path, frame):
    frame.write_parquet(tmp_path / "clicks")
    assert clicks_in(events_from_frame(frame, InputSettings())) == EXPECTED
    assert clicks_in(read(tmp_path / "clicks")) == EXPECTED


def test_rows_of_a_frame_are_rejected_by_index():
    frame = pl.DataFrame(
        {"user_id": [7.0, None, float("nan")], "ts": [TEN] * 3, "item_id": [1, 2, 3]}
    )
    events = events_from_frame(frame, InputSettings())
    assert events.visitor.to_list() == ["7"]
    assert reasons_of(events) == {1: "missing_field", 2: "missing_field"}


def test_a_parquet_file_is_read_once_and_noticed_when_cut_off(tmp_path, save):
    FRAME.write_parquet(path := tmp_path / "clicks")
    chunks = list(read_chunks(path, InputSettings()))
    assert sum(chunk.disk_bytes for chunk in chunks) == path.stat().st_size
    assert not len(read(save(gzip.compress(path.read_bytes())), known=[chunks[-1].position]))
    with pytest.raises(UserError, match="Parquet file is damaged"):
        read(save(path.read_bytes()[:-20]))


def test_parquet_may_have_a_zone_without_a_name_and_nested_bytes(tmp_path):
    columns = {
        "user_id": [1],
        "ts": pa.array([START], pa.timestamp("ms", "+05:30")),
        "page": [{"url": b"/a", "hash": b"\xff"}],
    }
    pq.write_table(pa.table(columns), tmp_path / "clicks")
    assert clicks_in(read(tmp_path / "clicks")) == [("1", TEN, "/a")]


@pytest.mark.parametrize("write", ["write_parquet", "write_csv", "write_ndjson"])
def test_posthogs_properties_may_be_json_within_text(tmp_path, write):
    view = json.dumps({"$current_url": '/"é"', "$device_id": "device"})
    frame = pl.DataFrame({"properties": [view, "{}", None, view[:-1]]}).with_columns(
        distinct_id=pl.lit("ann"), timestamp=TEN, event=pl.lit("$pageview")
    )
    getattr(frame, write)(tmp_path / "events")
    expected = [("device", TEN, '/"é"'), *[("ann", TEN, "")] * 3]
    assert clicks_in(read(tmp_path / "events")) == expected


def test_ids_that_were_taken_for_numbers_neither_split_nor_merge_visitors(save):
    ids = ["12", "12.0", "1.23457E+15", "NA", "<NA>", "(not set)"]
    path = save(lines("user_id,ts,url", *(f"{each},{TEN},/" for each in ids)))
    events = read(path)
    values = [value for chunk in read_chunks(path, InputSettings()) for value in chunk.values()]
    assert decode(*values).visitor.to_list() == ["12", "12"]
    assert events.visitor.to_list() == events.user_id.to_list() == ["12", "12"]
    assert reasons_of(events) == {4: "malformed", **dict.fromkeys((5, 6, 7), "missing_field")}


def test_an_id_that_is_not_text_costs_only_its_row(save):
    events = read(save(f"user_id,ts,url\n\xff.0,{TEN},/\n1.0,{TEN},/\n".encode("latin-1")))
    assert (events.visitor.to_list(), reasons_of(events)) == (["1"], {2: "malformed"})


def test_a_time_of_day_under_an_unknown_name_is_not_taken_for_midnight(save):
    path = save(lines("user,date,uhrzeit,url", "a,2026-01-05,10:00,/"))
    with pytest.raises(UserError, match=r"'2026-01-05' have no time of day; set input\.time"):
        read(path)
    assert read(path, time="uhrzeit").time.tolist() == [TEN]
    assert read(path, time="date").time.tolist() == [micros(START.replace(hour=0))]


def test_a_table_without_a_header_is_refused_without_showing_a_query(save):
    with pytest.raises(UserError, match="'/a'; name them"):
        read(save(lines(*[f"7,{TEN},/a?token=secret"] * 3)))


def test_the_all_zero_uuid_is_no_id(save):
    nil = "00000000-0000-0000-0000-000000000000"
    rows = [f"{device},ann,{TEN},/" for device in (nil, nil[:-1] + "1")]
    events = read(save(lines("device_id,user_id,ts,url", *rows)))
    assert events.visitor.to_list() == ["ann", nil[:-1] + "1"]


def test_joined_tables_are_refused_only_if_their_columns_differ(save):
    assert len(read(save(table() + "\ufeff" + table()))) == 2 * len(ROWS)
    with pytest.raises(UserError, match="line 42 is a header with other columns"):
        read(save(table() + table(header=("page_url", "ts", "user_id"))))


def test_two_quotes_stand_for_one_only_in_a_quoted_cell(save):
    events = read(save(lines("user,ts,url", f'a,{TEN},/""', f'a,{TEN},"/"""')))
    assert events.url.to_list() == ['/""', '/"']


def test_a_row_that_ends_before_its_time_is_not_at_midnight_in_any_batch():
    reader = DelimitedReader(["user", "url", "date", "time"], ",", {"user", "url", "date", "time"})
    for others in ([], [b"a,/,2026-01-05,10:00"]):
        records = RawRecords.of([b"a,/,2026-01-05", *others])
        assert reasons_of(Decoder(reader, InputSettings()).decode(records)) == {0: "missing_field"}
