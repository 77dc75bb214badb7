import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.formats.readers.json_objects import MAX_DEPTH
from streamclust.formats.records import MAX_RECORD_BYTES
from tests.formats.reading import (
    TEN,
    click,
    decode,
    decode_one,
    log_line,
    read,
    reasons_of,
    rows_of,
)

TIME, LATER = "2026-01-05T10:00:00Z", "2026-01-05T12:00:00Z"
URL = "https://a.example/p"
EXAMPLES = {
    "plain": {"visitor_id": "v", "timestamp": TIME, "url": URL, "event": "buy", "event_id": "e"},
    "camel case": {
        "visitorId": "v",
        "eventTime": TIME,
        "PageURL": URL,
        "eventName": "buy",
        "eventId": "e",
    },
    "Segment": {
        **{"anonymousId": "v", "userId": "u", "messageId": "e", "type": "track", "event": "buy"},
        **{"timestamp": TIME, "receivedAt": LATER, "context": {"page": {"url": URL}}},
    },
    "Snowplow": {
        **{"domain_userid": "v", "network_userid": "n", "event_id": "e", "page_url": URL},
        **{"dvce_created_tstamp": LATER, "collector_tstamp": TIME},
        **{"event": "unstruct", "event_name": "buy"},
    },
    "PostHog": {
        **{"uuid": "e", "event": "buy", "distinct_id": "u", "timestamp": TIME},
        "properties": {"$device_id": "v", "$current_url": URL},
    },
    "GA4": {
        **{"event_date": "20260105", "event_timestamp": str(TEN), "event_name": "buy"},
        **{"user_pseudo_id": "v", "event_id": "e"},
        "event_params": [
            {"key": "page_location", "value": {"string_value": URL, "int_value": None}},
            {"key": "page_title", "value": {"string_value": "Title"}},
        ],
    },
}


def test_each_record_of_a_batch_is_read_by_its_own_format():
    events = decode(*map(json.dumps, EXAMPLES.values()), log_line())
    for name, row in zip(EXAMPLES, rows_of(events)[:-1], strict=True):
        found = [row[field] for field in ("visitor", "time", "url", "event", "event_id")]
        assert found == ["v", TEN, URL, "buy", "e"], name
    assert events.visitor.text(len(EXAMPLES)) == "203.0.113.9"


@pytest.mark.parametrize(
    "record",
    [
        {"remote_addr": "192.0.2.1", "time_local": "05/Jan/2026:10:00:00 +0000", "status": "200"}
        | {"request": "GET /p HTTP/1.1", "http_user_agent": "A"},
        {"ts": 1767607200.0, "status": 200, "user_id": ""}
        | {"request": {"remote_ip": "192.0.2.1", "uri": "/p", "headers": {"User-Agent": ["A"]}}},
        {"ClientHost": "192.0.2.1", "StartUTC": TIME, "time": LATER, "RequestPath": "/p"}
        | {"DownstreamStatus": 200, "request_User-Agent": "A"},
        {"ClientIP": "192.0.2.1", "EdgeStartTimestamp": TEN * 1000, "ClientRequestURI": "/p"}
        | {"EdgeResponseStatus": 200, "ClientRequestUserAgent": "A"},
    ],
    ids=["nginx", "Caddy", "Traefik", "Cloudflare"],
)
def test_a_servers_json_gives_the_event_of_its_log_line(record):
    line = log_line("192.0.2.1 - -", "/p", rest=' "-" "A"')
    assert decode_one(json.dumps(record)) == decode_one(line)


def test_settings_reach_into_nested_objects():
    record = {"who": {"_id": 7, "id": 8}, "at.utc": TIME, "größe": {"a": "/p"}, "url": "/not"}
    row = decode_one(json.dumps(record), visitor="who._id", time="at.utc", page="größe.a")
    assert (row["visitor"], row["time"], row["url"]) == ("7", TEN, "/p")


@pytest.mark.parametrize("missing", ["undefined", "null", "-", "", " ", "NULL", None])
def test_a_missing_id_is_not_one_shared_visitor(missing):
    events = decode(click(missing, user_id="u"), click(missing, ip="192.0.2.1"), click(missing))
    assert events.visitor.to_list() == ["u", "192.0.2.1"]
    assert reasons_of(events) == {2: "missing_field"}


def test_a_named_visitor_field_has_no_silent_substitute():
    values = click(mine="m"), click(user_id="u")
    assert reasons_of(decode(*values, visitor="mine")) == {1: "missing_field"}
    assert decode(*values, visitor="mine, auto").visitor.to_list() == ["m", "v"]


def test_a_bad_value_costs_only_itself():
    pretty = json.dumps(json.loads(click("b")), indent=2)
    spoiled = click("x").encode().replace(b"x", b"\xff")
    values = [
        click("a"),
        b"\xff",
        None,
        pretty,
        click()[:-1],
        "[]",
        click() + "x",
        spoiled,
        b"\0abc",
    ]
    events = decode(*values, click(timestamp="soon"), click(url=None), click("c"))
    assert (events.visitor.to_list(), events.record.tolist()) == (["a", "b", "c"], [0, 3, 11])
    broken = dict.fromkeys([1, 4, 5, 6, 7, 8], "malformed")
    assert reasons_of(events) == broken | {
        2: "empty",
        5: "empty",
        9: "bad_time",
        10: "missing_field",
    }


def test_a_rejection_does_not_repeat_a_query():
    assert "secret" not in decode(click(timestamp="/p?token=secret")).rejected[0].detail


def test_records_past_the_limits_are_rejected():
    def nested(depth):
        return click()[:-1] + ', "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    values = (
        nested(MAX_DEPTH),
        nested(MAX_DEPTH + 1),
        click(x="x" * MAX_RECORD_BYTES),
        click("v" * 2000),
    )
    assert reasons_of(decode(*values)) == dict.fromkeys([1, 2, 3], "too_large")


def test_a_lone_surrogate_becomes_the_replacement_character():
    assert decode_one(click(url="/\ud83d😀"))["url"] == "/\ufffd😀"


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (12.5, 12.5),
        ("-3", -3),
        (1e21, 1e21),
        ("$1,234.50", 1234.5),
        ("12,50 €", 12.5),
        ("red", None),
    ],
)
def test_values_are_numbers(written, value):
    assert decode_one(click(value=written))["value"] == value


@pytest.mark.parametrize(
    "written",
    ["1250,00 kr", "kr. 1.250,00", "1 250 zł", "R$ 1.250,00", "USD$1250", "Rs. 1250", "１２５０円"],
)
def test_a_value_may_have_a_local_currency(written):
    assert decode_one(click(value=written))["value"] == 1250


@pytest.mark.parametrize(
    ("written", "value"), [("RMB 12", 12), ("12 LTL", 12), ("$19⁹⁹", None), ("12kr50", None)]
)
def test_a_currency_is_not_cut_in_two_and_joins_no_digits(written, value):
    assert decode_one(click(value=written))["value"] == value


def test_a_value_whose_comma_is_in_doubt_is_rejected():
    assert "decimals or thousands" in decode(click(value="1,234")).rejected[0].detail


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_infinity=False) | st.text()
keys = st.sampled_from(["url", "visitor_id", "key"]) | st.text(max_size=5)
trees = st.recursive(
    scalars, lambda tree: st.lists(tree) | st.dictionaries(keys, tree), max_leaves=8
)


@given(trees, st.text(), st.booleans(), st.sampled_from([None, 0, 2]))
def test_text_is_read_as_pythons_json_wrote_it(tree, text, ensure_ascii, indent):
    record = {"before": tree, **json.loads(click(url=f"/{text}/")), "after": tree}
    row = decode_one(json.dumps(record, ensure_ascii=ensure_ascii, indent=indent))
    assert (row["visitor"], row["url"]) == ("v", f"/{text}/")


TOKENS = [*"{}[],: ", '"a"', '"a":', '"', "1", "-", ".5", "e3", "true", "nul", "null"]


@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=6).map("".join), min_size=30))
def test_a_record_is_accepted_exactly_if_it_is_valid_json(texts):
    def is_valid(text):
        try:
            return bool(json.loads(text))
        except ValueError:
            return False

    values = [f'{click()[:-1]}, "x": {text}}}' for text in texts]
    assert decode(*values).record.tolist() == [
        at for at, text in enumerate(values) if is_valid(text)
    ]


RECORDS = [json.loads(click(f"v{at}", '/{"}],', more=[{"a": {}}])) for at in range(60)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "\r\n".join(json.dumps(record, indent=4) for record in RECORDS),
    ],
    ids=["array", "pretty array", "pretty objects"],
)
@pytest.mark.usefixtures("small_blocks")
def test_json_documents_are_read_object_by_object(save, text):
    events = read(save(text))
    assert events.visitor.to_list() == [record["visitor_id"] for record in RECORDS]
    assert (events.record.tolist(), events.rejected) == (list(range(1, 61)), [])


def test_a_broken_element_of_an_array_costs_only_itself(save):
    elements = [
        click("a"),
        "7",
        click()[:-9],
        click("b"),
        click(x="x" * 5 * MAX_RECORD_BYTES),
        click("c"),
    ]
    events = read(save("[\n" + ",\n".join(elements) + "\n]"))
    assert events.visitor.to_list() == ["a", "b", "c"]
    assert reasons_of(events) == {2: "malformed", 3: "malformed", 5: "too_large"}


def test_two_users_of_one_name_are_told_apart_by_their_nested_id():
    records = [{"user": {"id": at, "name": "Ann"}, "ts": TEN, "url": "/"} for at in (1, 2)]
    assert decode(*map(json.dumps, records)).visitor.to_list() == ["1", "2"]


@pytest.mark.parametrize("later", [{"a": 1}, [], [{}], {"id": None}])
def test_a_value_that_changes_type_takes_nothing_from_the_rest_of_its_record(later):
    records = [{"user": user, "url": "/p?token=x", "vid": "v", "ts": TEN} for user in (None, later)]
    assert decode(*map(json.dumps, records)).user_id.to_list() == ["", ""]


def test_a_key_may_have_escapes():
    record = click(user_id="u").replace("user_id", "user\\u005Fid").replace("url", "\\u0075rl")
    assert decode_one(record) == decode_one(click(user_id="u"))


@pytest.mark.parametrize("number", [float("inf"), float("-inf"), float("nan")])
def test_the_numbers_that_only_python_writes_cost_no_record(number):
    assert decode_one(click(value=number))["value"] in (0, None)


@pytest.mark.parametrize("missing", ["n\\/a", "\\u003cNA\\u003e", "\\\\N", "\\n"])
def test_a_missing_id_is_known_through_its_escapes(missing):
    assert decode_one(click("ID", anonymous_id="a").replace("ID", missing))["visitor"] == "a"


def test_a_document_needs_no_indentation(save):
    events = read(save(json.dumps(RECORDS, indent=0)))
    assert (len(events), events.rejected) == (len(RECORDS), [])


@pytest.mark.parametrize("broken", [[0], [3, 4]], ids=["the first", "two in a row"])
def test_broken_objects_do_not_swallow_the_rest_of_a_document(save, broken):
    texts = [json.dumps(record, indent=2) for record in RECORDS]
    events = read(
        save("\n".join(text[:-2] if at in broken else text for at, text in enumerate(texts)))
    )
    assert reasons_of(events) == {at + 1: "malformed" for at in broken}
    assert len(events) == len(RECORDS) - len(broken)


def test_an_overlong_broken_object_does_not_swallow_the_rest_of_a_document(save):
    elements = [click("a"), click(x="x" * 9 * MAX_RECORD_BYTES)[:-1], click("b")]
    events = read(save("[\n" + ",\n".join(elements) + "\n]"))
    assert (events.visitor.to_list(), reasons_of(events)) == (["a", "b"], {2: "too_large"})
