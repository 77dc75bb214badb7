"""A typical path's count is of the visits that took it."""

from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from streamclust import Segmenter
from tests.segments.teaching import new_learner, sessions_of, teach, visits


@pytest.mark.parametrize("seed", range(3))
def test_each_count_is_exact_and_the_commonest_path_leads(seed):
    random = np.random.default_rng(seed)
    pages = ["/", "/tea/b", "/tea/d", "/tea/f", "/pots/b", "/pots/d", "/pots/f"]
    planned = [
        (f"v{n}", n / 50, [pages[at % 7] for at in random.zipf(1.6, random.geometric(0.4)) - 1])
        for n in range(1500)
    ]
    learner, sessions = new_learner({}), sessions_of(visits(planned), {})
    list(teach(learner, sessions))
    described, labels = learner.model.describe(), learner.model.label(sessions)
    by_visitor = {name: tuple(page for page, _ in groupby(path)) for name, _, path in planned}
    taken = [by_visitor[name] for name in sessions.visitors.to_list()]
    groups = [(described["site"], np.ones(len(taken), bool))]
    for kind in ("segment", "interest"):
        groups += [(entry, labels[kind] == entry["id"]) for entry in described[f"{kind}s"]]
    for entry, is_member in groups:
        counts = Counter(taken[row] for row in np.flatnonzero(is_member))
        shown = [path["sessions"] for path in entry["paths"]]
        assert shown == [counts[tuple(path["pages"])] for path in entry["paths"]]
        assert shown == sorted((count for count in shown if count >= 5), reverse=True)
        assert shown[:1] == [count for _, count in counts.most_common(1) if count >= 5]
    assert sum(len(path["pages"]) > 1 for path in described["site"]["paths"]) == 6


def test_a_path_that_few_visitors_took_is_not_shown():
    habit = [(f"own{n % 2}", n, ["/b", "/a", "/b"]) for n in range(20)]
    rare = [(f"rare{n}", n, ["/b", "/a"]) for n in range(4)]
    segmenter = Segmenter()
    segmenter.process(visits([*habit, *rare, *((f"v{n}", n, ["/a", "/b"]) for n in range(9))]))
    segmenter.finish()
    assert [path["pages"] for path in segmenter.describe()["site"]["paths"]] == [["/a", "/b"]]
