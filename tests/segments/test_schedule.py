"""The work of reconciling follows the number of sessions, and not the time that they span."""

from dataclasses import replace

import pytest

from streamclust.columns.durations import DAY
from streamclust.segments.commands import ReconcileNow
from streamclust.segments.learner import Learner
from streamclust.segments.learner_kinds import DraftingLearner, PacedLearner
from streamclust.segments.queries import stats
from streamclust.shop import SETTINGS
from streamclust.state.encoding import pack, unpack
from tests.segments.teaching import new_learner, settle, teach


def spread(sessions, count, apart):
    """The first few of the sessions, moved so that they end at even intervals."""
    sessions = sessions.take(slice(count))
    rows = sessions.rows.copy()
    delays = [rows["end"][0] + n * apart - end for n, end in enumerate(rows["end"])]
    rows["start"] += delays
    rows["end"] += delays
    return replace(sessions, rows=rows)


@pytest.mark.parametrize("kind", [PacedLearner, DraftingLearner])
@pytest.mark.parametrize("apart", [DAY // 10, 2 * DAY])
def test_years_of_thin_traffic_take_few_reconciles(sessions, apart, kind):
    learner = new_learner(SETTINGS, kind)
    list(teach(learner, spread(sessions, 1500, apart)))
    assert stats(learner).reconciles <= 25
    assert stats(learner).retained < 100


def test_a_small_retention_takes_few_reconciles(sessions):
    learner = new_learner({**SETTINGS, "retention.sessions": 40})
    list(teach(learner, sessions.take(slice(1500))))
    assert stats(learner).reconciles <= 25


def test_rationed_reconciles_depend_on_neither_batches_nor_restores(sessions):
    thin, whole, cut = spread(sessions, 1200, DAY // 3), *map(new_learner, 2 * [SETTINGS])
    list(teach(whole, thin, batch=1200))
    for first in range(0, 1200, 77):
        list(teach(cut, thin.take(slice(first, first + 77)), last=first + 77 >= 1200))
        state, cut = unpack(pack(cut.to_state())), new_learner(SETTINGS)
        cut.restore(state)
    assert cut.model.describe() == whole.model.describe()


def test_a_small_live_site_is_reconciled_every_day(sessions):
    learner = new_learner(SETTINGS, kind=Learner)
    list(teach(learner, spread(sessions, 81, DAY // 2), batch=1, last=False))
    assert stats(learner).reconciles == 40


@pytest.mark.parametrize("batch", [1, 2])
def test_so_is_one_whose_caller_asks_for_what_is_overdue(sessions, batch):
    learner, thin = new_learner(SETTINGS), spread(sessions, 82, DAY // 2)
    for first in range(0, 82, batch):
        list(teach(learner, thin.take(slice(first, first + batch)), last=False))
        if learner.is_overdue:
            list(settle(learner, learner.obey(ReconcileNow())))
    assert stats(learner).reconciles == 40


def test_a_live_backlog_takes_one_reconcile_for_each_batch_at_most(sessions):
    learner = new_learner(SETTINGS, kind=Learner)
    list(teach(learner, spread(sessions, 1500, 2 * DAY), batch=500, last=False))
    assert stats(learner).reconciles == 3
