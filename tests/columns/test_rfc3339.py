from datetime import UTC, datetime, timedelta

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from streamclust.columns.rfc3339 import format_times

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def spelled(moment):
    return format_times(np.array([(moment - EPOCH) // timedelta(microseconds=1)])).text(0)


@given(st.datetimes(timezones=st.just(UTC)))
@example(datetime(2024, 2, 29, 23, 59, 59, 1000, tzinfo=UTC))
def test_a_time_is_spelled_as_the_standard_library_does(moment):
    fraction = moment.microsecond
    precision = "microseconds" if fraction % 1000 else "milliseconds" if fraction else "seconds"
    assert spelled(moment) == moment.isoformat(timespec=precision).replace("+00:00", "Z")


def test_every_day_of_five_centuries_has_its_date():
    days = np.arange("1900-01-01", "2401-01-01", dtype="M8[D]").astype("M8[us]")
    expected = np.datetime_as_string(days, "s", "UTC").tolist()
    assert format_times(days.astype(np.int64)).to_list() == expected
