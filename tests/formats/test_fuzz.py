"""The fuzzer's first cases, and checks of every short text."""

import random
from itertools import product

import numpy as np
import pytest

from streamclust.columns.strings import Strings
from streamclust.columns.text import invalid_rows
from streamclust.formats.fields.addresses import Proxies
from streamclust.formats.fields.times import parse_times
from streamclust.formats.records import RawRecords
from streamclust.sessions.intake.urls import split_urls
from tests.formats.fuzz import CASES, run_case


@pytest.mark.parametrize("name", CASES)
def test_the_first_cases_of_the_fuzzer_find_nothing(name):
    assert sum(run_case(name, seed) for seed in range(25)) > 0


def test_utf8_is_judged_as_python_judges_it():
    rng = random.Random(0)
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5"
    texts = [
        b"a" * rng.randint(0, 9) + bytes(rng.choices(edges, k=rng.randint(0, 4)))
        for _ in range(20_000)
    ]
    expected = [text.decode(errors="ignore").encode() != text for text in texts]
    assert invalid_rows(Strings(*RawRecords.of(texts)[:3])).tolist() == expected


def every_text(pieces, most):
    return Strings.of(
        "".join(text) for size in range(most + 1) for text in product(pieces, repeat=size)
    )


def lies_within(part, whole):
    is_inside = (whole.start <= part.start) & (part.end <= whole.end)
    return ((part.lengths == 0) | ((part.lengths > 0) & is_inside)).all()


def test_the_parts_of_any_short_url_lie_within_it():
    urls = every_text([*":/?#@;", "www.", "é"], 6)
    assert all(lies_within(part, urls) for part in split_urls(urls))


def test_the_client_of_any_short_chain_lies_within_it():
    chains = every_text([*':[], ".1', "10.0.0.1"], 6)
    assert lies_within(Proxies([]).clients(chains, None), chains)


def test_a_time_is_read_from_its_own_row_only():
    texts = every_text(["2026-01-05", " ", "10", ":", "00:00", "+", ".", "e", "1767607200"], 5)
    order = np.random.default_rng(0).permutation(texts.size)
    (times, outcomes), shuffled = parse_times(texts), parse_times(texts.take(order).compact())
    assert np.array_equal(outcomes[order], shuffled.outcome)
    assert np.array_equal(times[order][shuffled.outcome == 0], shuffled.time[shuffled.outcome == 0])
