import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.errors import UserError
from streamclust.visitors.rules import FUNCTIONS, KEYWORDS, parse_rule

VISITORS = pl.DataFrame(
    {
        "visits": [1, 2, 3],
        "value": [0.0, 0.2, 50.0],
        "converted": [False, False, True],
        "device": ["mobile", "desktop", "mobile"],
        "user_id": [None, "o'neil", "kim"],
        "last_seen": pl.Series(
            [0, 86_400 * 10**6, 2 * 86_400 * 10**6], dtype=pl.Datetime("us", "UTC")
        ),
        "cart_7d": [0, 1, 4],
        "add-ons": [1, 0, 0],
        "order": [0, 0, 1],
    }
)


def meeting(text):
    rule = parse_rule(text, VISITORS.schema)
    met = VISITORS.select(rule.names | {"visits"}).with_columns(met=rule.condition)
    return met.filter("met")["visits"].to_list()


@pytest.mark.parametrize(
    ("text", "visits"),
    [
        ("cart_7d > 0 and not Converted", [2]),
        ("value >= 0.2 AND visits < 2.5", [2]),
        ("user_id = 'o''neil' OR user_id IS NULL", [1, 2]),
        ("NOT (user_id LIKE 'k%')", [2]),
        ("visits BETWEEN 2 AND 3 AND device IN ('mobile', 'tablet')", [3]),
        ("last_seen >= DATE '1970-01-02'", [2, 3]),
        ('"add-ons" > 0 OR order = 1', [1, 3]),
        ("cart_7d / visits > 0.4", [2, 3]),
        ("CASE WHEN converted AND visits > 1 THEN value ELSE 0 END > 1", [3]),
        ("coalesce(user_id, '') = ''\n  OR starts_with(lower(device), 'desk')", [1, 2]),
        ("least(abs(round(value)), greatest(visits, 2)) = length(user_id)", [3]),
        ("visits / cart_7d > 0 OR value / -(cart_7d * 1.0) >= 0 OR 1 % abs(value) > 1", [2, 3]),
        ("true", [1, 2, 3]),
    ],
)
def test_a_rule_means_what_it_does_in_sql(text, visits):
    assert meeting(text) == visits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("visits > 1 AND convertd", "16, there is no 'convertd' (the nearest is converted"),
        ("cart_31d > 0", "N is from 1 to 30). There are: visits, value, converted, device,"),
        ('device = "mobile"', "10, there is no 'mobile' (text goes in single quotes"),
        ("device NOT IN ('mobile', 'phone')", "26, there is no device 'phone'; there are: "),
        ("visits > 1 AND user_id > 3", "16, 'user_id > 3' has types that do not go together: user"),
        ("visits AND converted", "1, 'visits' is not true or false"),
        ("converted OR visits >", "14, 'visits >' is not a well-formed"),
        ("visits > 1 converted", "1, 'visits > 1 converted' is not a well-formed"),
        ("visits > 1 AND", "12, 'AND' is not a well-formed"),
        ("(visits > 1", "1, '(' is not closed"),
        ("visits > 1) OR (true", "11, ')' closes no bracket"),
        ("user_id = 'kim", '11, "\'" is not closed'),
        ("user_id != NULL", "12, nothing equals NULL"),
        ("last_seen > '2026-01-01'", "13, last_seen is a time"),
        ("visits > 1; DROP", "11, ';' is not allowed"),
        ("visits > 7d", "10, '7d' is not allowed"),
        ("visits IN (SELECT 1 FROM read_csv('a.csv'))", "12, there is no 'SELECT'"),
        ("read_csv('a.csv') = 1", "1, there is no function read_csv"),
        ("value > avg(value)", "9, there is no function avg"),
        ("last_seen < now()", "13, there is no function now"),
        (" ", "from 1 to 1,000 characters"),
        ("true" + " OR true" * 125, "from 1 to 1,000 characters"),
        ("(" * 450 + "true" + ")" * 450, "9, brackets and CASE may be nested at most 8 deep"),
        ("visits > 0 AND abs(*) > 0", "20, '*' needs a number on each side"),
        ("DATE(user_id) > DATE '2020-01-01'", "1, a date is written"),
        ("CASE visits WHEN 1 THEN true END", "1, write CASE WHEN"),
        ("visits IN (1, cart_7d)", "15, IN takes a list of plain"),
    ],
)
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        meeting(text)


_WORDS = [
    *VISITORS.columns,
    *KEYWORDS,
    *FUNCTIONS,
    *"()(),=<>+-*/%",
    "0",
    "1.5",
    "'mobile'",
    "1e99",
]
_OPERANDS = st.sampled_from([*VISITORS.columns[:7], "0", "-3", "1.5", "'1'", "NULL", "9" * 19])
_EXPRESSIONS = st.recursive(
    _OPERANDS,
    lambda parts: st.builds(
        str.format,
        st.sampled_from(
            [f"({{}} {sign} {{}})" for sign in (*"=<+-*/%", "AND", "OR", "LIKE")]
            + [f"{name}({arguments})" for name in FUNCTIONS for arguments in ("{}", "{}, {}")]
        ),
        parts,
        parts,
    ),
    max_leaves=4,
)


@given(
    st.lists(st.sampled_from(_WORDS), max_size=7).map(" ".join) | _EXPRESSIONS.map("{} > 0".format)
)
def test_a_rule_is_refused_or_judges_each_visitor_alone_and_never_fails(text):
    try:
        rule = parse_rule(text, VISITORS.schema)
    except UserError:
        return
    alone = [row.with_columns(met=rule.condition)["met"].item() for row in VISITORS.iter_slices(1)]
    assert VISITORS.with_columns(met=rule.condition)["met"].to_list() == alone
