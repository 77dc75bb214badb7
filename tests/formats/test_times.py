import locale
import shutil
import subprocess
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamclust.columns.strings import Strings
from streamclust.formats.fields.times import AMBIGUOUS, EXACT, INVALID, parse_times
from tests.formats.reading import TEN, micros


def parse(text, **settings):
    """The time, or else the outcome."""
    [time], [outcome] = parse_times(Strings.of([text]), **settings)
    return time if outcome == EXACT else outcome


@pytest.mark.parametrize(
    "text",
    [
        *("1767607200", "1767607200000", "1767607200000000", "1767607200000000000"),
        *("1767607200.000", "1.7676072E9", "1.7676072e+12", "20260105100000", "202601051000"),
        *("2026-01-05t10:00:00z", "2026-01-05 10:00:00 UTC", "2026-01-05 10:00", "2026/1/5 10:00"),
        *("2026-01-05 15:30:00+05:30", "2026-01-05 07:00:00-03", "20260105T110000+0100"),
        *("2026-01-05 11:00:00 +0100 CET", "2026-01-05T11:00:00+01:00[Europe/Paris]"),
        *("05/Jan/2026:05:00:00 -0500", "Mon, 05 Jan 2026 10:00:00 GMT", "05-JAN-26 10.00.00 AM"),
        *("Mon Jan  5 05:00:00 EST 2026", "Mon Jan 05 2026 11:00:00 GMT+0100 (Central Europe)"),
        *("January 5th, 2026 at 10:00\u202fAM", "5 Jan 2026 10:00", "2026-01-05 10:00:00,000"),
    ],
)
def test_every_spelling_gives_the_same_instant(text):
    assert parse(text) == TEN


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "0",
            "86400",
            "-1767607200",
            "1.76761E+12",
            "soon",
            "10:00:00",
            "0001-01-01T00:00:00Z",
        ),
        *("2026-02-29T10:00:00Z", "2026-01-05T24:00:00Z", "2026-01-05T10:60:00Z", "2026-01"),
        *(
            "2026-01-05 10:00:00 IST",
            "2026-01-05T10:00:00+1:0",
            "2026-01-05 10:00:00 7",
            "Jan 5 10:00",
        ),
    ],
)
def test_what_is_no_time_is_invalid(text):
    assert parse(text) == INVALID


def test_day_and_month_are_never_guessed():
    assert parse("05/01/2026 10:00") == parse("25.01.26 10:00") == AMBIGUOUS
    assert (
        parse("05/01/2026 10:00", date_order="dmy")
        == parse("1/5/26 10:00", date_order="mdy")
        == TEN
    )
    assert parse("13/01/2026") == parse("01/13/2026") == parse("2026-01-13")
    assert parse("01/01/2026 12:00 AM") == parse("2026-01-01T00:00:00Z")
    assert parse("13/01/2026", date_order="mdy") == INVALID


def test_the_zone_applies_to_naive_times_only():
    berlin = {"timezone": "Europe/Berlin"}
    assert parse("2026-01-05 11:00:00", **berlin) == parse("2026-01-05T10:00:00Z", **berlin) == TEN
    assert parse("2026-07-05 12:00", **berlin) == parse("2026-07-05T10:00:00Z")
    assert parse("2026-10-25 02:30:00", **berlin) == parse("2026-10-25T00:30:00Z")
    assert parse("2026-03-29 02:30:00", **berlin) == INVALID


@pytest.fixture
def german(tmp_path, monkeypatch):
    """Few machines have the locale installed, so it is built."""
    if shutil.which("localedef"):
        build = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"]
        subprocess.run(build, capture_output=True, check=False)
        monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_TIME)
    try:
        locale.setlocale(locale.LC_TIME, "de_DE")
    except locale.Error:
        pytest.skip("there is no German locale")
    yield
    locale.setlocale(locale.LC_TIME, before)


@pytest.mark.usefixtures("german")
def test_english_month_names_are_read_under_a_german_locale():
    moment = datetime(2026, 10, 5, 10, tzinfo=UTC)
    assert moment.strftime("%b") == "Okt"
    assert parse("05/Oct/2026:12:00:00 +0200") == parse("October 5, 2026 10:00") == micros(moment)


zones = st.integers(-14 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
FIRST, LAST = (datetime(year, 1, 2, tzinfo=UTC).replace(tzinfo=None) for year in (1990, 2199))


@given(st.lists(st.datetimes(FIRST, LAST, timezones=zones), min_size=1))
def test_times_are_read_as_python_wrote_them(moments):
    spellings = [
        datetime.isoformat,
        lambda moment: moment.strftime("%d/%b/%Y:%H:%M:%S.%f %z"),
        lambda moment: moment.strftime("%A, %B %d, %Y %I:%M:%S.%f %p %z"),
        lambda moment: f"{micros(moment)}789",
        lambda moment: f"{micros(moment) // 10**6}.{moment.microsecond:06}",
    ]
    times, outcomes = parse_times(
        Strings.of(spell(each) for each in moments for spell in spellings)
    )
    assert not outcomes.any()
    assert times.tolist() == [micros(moment) for moment in moments for _ in spellings]
