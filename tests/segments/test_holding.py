"""A Model that is not refitted labels as it did."""

import numpy as np
import pytest

from streamclust.segments.commands import Pin
from streamclust.shop import SETTINGS, Shop
from tests.segments.teaching import new_learner, settle, shop_sessions, teach


@pytest.fixture(scope="module")
def sessions():
    return shop_sessions(Shop(5000), SETTINGS)[0]


def assert_same_labels(first, second, sessions):
    for kind in ("segment", "interest"):
        np.testing.assert_array_equal(first.label(sessions)[kind], second.label(sessions)[kind])


def test_the_first_sessions_after_start_from_change_no_label(sessions):
    teacher, learner = new_learner(SETTINGS), new_learner(SETTINGS, paced=False)
    list(teach(teacher, sessions.take(slice(4000))))
    learner.start_from(teacher.model)
    assert list(teach(learner, sessions.take(slice(4000, 4900)), batch=50, last=False))
    assert_same_labels(teacher.model, learner.model, sessions)


def test_a_pinned_model_labels_alike_after_its_sessions_expire(sessions):
    learner = new_learner({**SETTINGS, "retention.sessions": 2000})
    list(teach(learner, sessions.take(slice(2000))))
    list(settle(learner, learner.obey(Pin())))
    pinned = learner.model
    list(teach(learner, sessions.take(slice(2000, None))))
    assert learner.retained.table.serials[0] > 2000
    assert_same_labels(pinned, learner.model, sessions)
