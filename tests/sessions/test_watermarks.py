import numpy as np

from streamclust.sessions.event_time.watermarks import BEGINNING, Watermarks


def observe(watermarks, partition, *times):
    return watermarks.observe(np.full(len(times), partition, np.int32), np.array(times)).tolist()


def two_partitions():
    watermarks = Watermarks(lateness_us=10)
    watermarks.tick([False, False], 0)
    return watermarks


def test_a_partition_not_yet_heard_from_holds_the_watermark_until_it_is_idle():
    watermarks = two_partitions()
    observe(watermarks, 0, 1000)
    assert watermarks.closing_time <= BEGINNING
    watermarks.tick([False, True], 1)
    assert watermarks.closing_time == 990


def test_each_record_finds_the_watermark_of_those_before_it():
    watermarks = two_partitions()
    observe(watermarks, 0, 500)
    assert observe(watermarks, 1, 100, 300, 200, 900, 950)[1:] == [90, 290, 290, 490]


def test_the_closing_clock_runs_while_all_are_idle_and_makes_nothing_late():
    watermarks = two_partitions()
    observe(watermarks, 0, 1000)
    observe(watermarks, 1, 1000)
    for _ in range(3):
        watermarks.tick([True, True], 5000)
    assert watermarks.closing_time == 990 + 2 * 5000
    assert observe(watermarks, 0, 1001) == [990]
    assert watermarks.closing_time == 991
