"""What the learner promises, whatever the segments turn out to be."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from streamclust.cluster.graph.jaccard import component_roots
from streamclust.cluster.points import renumber
from streamclust.cluster.sets import distinct_sets
from streamclust.columns.durations import DAY
from streamclust.columns.strings import Strings
from streamclust.errors import UserError
from streamclust.segments.commands import Pin, ReconcileNow, Rename, Unpin
from streamclust.segments.learner import Learner
from streamclust.segments.learner_kinds import DraftingLearner, PacedLearner
from streamclust.segments.model import Model
from streamclust.segments.queries import retained_view, stats
from streamclust.sessions.erasures import Erasure, Erasures
from streamclust.shop import SETTINGS
from streamclust.state.encoding import pack, unpack
from tests.segments.teaching import new_learner, settle, teach


def taught(sessions, settings=None, kind=PacedLearner):
    learner = new_learner({**SETTINGS, **(settings or {})}, kind)
    list(teach(learner, sessions))
    return learner


def obey(learner, command):
    list(settle(learner, learner.obey(command)))


def erasures_of(*names):
    erasures = Erasures()
    for name in names:
        erasures.add(Erasure.of(name, 2**60))
    return erasures


def delayed(sessions, rows, delay):
    moved = sessions.rows.copy()
    moved["start"][rows] += delay
    moved["end"][rows] += delay
    return replace(sessions, rows=moved)


def assert_same_labels(first, second, sessions):
    for kind in ("segment", "interest"):
        np.testing.assert_array_equal(first.label(sessions)[kind], second.label(sessions)[kind])


def test_batches_page_codes_snapshots_and_stored_fits_change_nothing(sessions, monkeypatch):
    monkeypatch.setattr("streamclust.segments.retained.EARLY_SESSIONS", 250)
    sessions, settings = sessions.take(slice(1500)), {**SETTINGS, "retention.sessions": 1000}
    backwards = sessions.page_names.take(np.arange(sessions.page_names.size)[::-1].copy())
    recoded = replace(sessions, page_names=backwards, pages=backwards.size - 1 - sessions.pages)
    learner = new_learner(settings)
    for first in range(0, 1500, 333):
        learner.learn([recoded.take(slice(first, first + 333))], last=first + 333 >= 1500)
        state, learner = unpack(pack(learner.to_state())), new_learner(settings)
        job = learner.restore(state)
        while job:
            job = learner.adopt(job.run(unpack(pack(job.run().fit)))).job
    whole = taught(sessions, settings)
    assert learner.model.describe() == whole.model.describe()
    assert pack(learner.model.forecast.to_state()) == pack(whole.model.forecast.to_state())
    np.testing.assert_array_equal(learner.retained.table.early, sessions.early[-250:])


def test_predictions_leave_the_model_as_it_was_and_it_survives_storage(sessions):
    model = taught(sessions.take(slice(500))).model
    before = pack(model.to_state())
    loaded, batch = Model.from_state(unpack(before)), sessions.take(slice(500, 600))
    for _ in range(100):
        labels, forecasts = model.label(batch), model.label_open(batch)
    assert pack(model.to_state()) == before
    assert loaded.label(batch).tobytes() == labels.tobytes()
    assert loaded.label_open(batch).tobytes() == forecasts.tobytes()


def test_after_expiry_components_are_those_of_the_sessions_left(sessions):
    learner = taught(sessions.take(slice(2500)), {"retention.age": "1d", "graph.threshold": 0.4})
    (left,) = retained_view(learner).batches()
    assert 900 < len(left.sessions) < 1100
    sets, rows = distinct_sets(left.sessions.page_offsets, left.sessions.pages)
    expected = component_roots(sets, 0.4)[rows]
    pairs = set(zip(expected, left.components, strict=True))
    assert len(pairs) == len(set(expected)) == len(set(left.components))
    assert (learner.components(0, 100) == -1).all()


def test_a_few_times_a_year_ahead_expire_nothing(sessions):
    learner = taught(delayed(sessions.take(slice(500)), slice(-3, None), 365 * DAY))
    assert stats(learner).retained == 500


def test_an_erased_visitor_is_hidden_at_once_and_then_nowhere_in_the_state(sessions):
    sessions = sessions.take(slice(600))
    visitors = ["secret-visitor" if n % 50 == 0 else f"v{n}" for n in range(600)]
    pages, names = sessions.pages.copy(), sessions.page_names
    pages[sessions.page_offsets[:-1:50]] = names.size
    names = Strings.concat([names, Strings.of(["/secret-page"])])
    sessions = replace(sessions, visitors=Strings.of(visitors), pages=pages, page_names=names)
    learner = taught(sessions.take(slice(500)), kind=Learner)
    running = learner.obey(ReconcileNow()).job
    learner.learn([sessions.take(slice(500, 600))])
    assert b"/secret-page" in pack(learner.model.to_state())

    learner.erase(erasures_of("secret-visitor"))
    [shown] = retained_view(learner).batches()
    assert (len(shown.sessions), learner.erasures_completed) == (588, 0)
    list(settle(learner, learner.adopt(running.run())))
    assert (learner.erasures_completed, stats(learner).retained) == (1, 588)
    assert b"secret" not in pack(learner.to_state())


def test_a_failed_reconcile_is_counted_and_the_next_one_runs(sessions):
    learner = taught(sessions.take(slice(300)))
    model = learner.model
    learner.erase(erasures_of(sessions.visitors.text(0)))
    learner.adopt(None)
    assert (learner.model, stats(learner).failed_reconciles) == (model, 1)
    list(teach(learner, sessions.take(slice(300, 400))))
    assert learner.erasures_completed == 1


def test_a_failed_fit_still_expires_and_is_repeated_from_what_was_stored(sessions):
    learner = taught(sessions.take(slice(300)), {"retention.sessions": 200}, kind=Learner)
    learner.learn([sessions.take(slice(300, 320))])
    model, job = learner.model, learner.obey(ReconcileNow()).job
    learner.adopt(job.run(unpack(pack(job.only_expire().fit))))
    found = stats(learner)
    assert (learner.model, found.failed_reconciles, found.retained) == (model, 1, 200)
    list(teach(learner, sessions.take(slice(320, 400))))
    assert learner.model.version > model.version


def test_a_given_name_lasts_and_a_refused_command_changes_nothing(sessions):
    learner = taught(sessions.take(slice(300)))
    obey(learner, Rename("segment", 0, "Gone at once"))
    list(teach(learner, sessions.take(slice(300, 700))))
    model = learner.model
    assert model.names("segment")[0] == "Gone at once"
    for command in (Rename("segment", 999, "x"), Rename("segment", 0, "a\nb"), Pin(999)):
        with pytest.raises(UserError):
            learner.obey(command)
    assert learner.model is model


def test_a_rollback_labels_as_the_old_model_did_and_frees_no_id(sessions):
    learner = taught(sessions.take(slice(80)))
    old = learner.model
    list(teach(learner, sessions.take(slice(80, 700))))
    newer = learner.model
    obey(learner, Pin(old.version))
    assert learner.model.version > newer.version
    assert_same_labels(old, learner.model, sessions)
    obey(learner, Unpin())
    for kind in ("segment", "interest"):
        born = set(learner.model.names(kind)) - set(old.names(kind))
        assert min(born, default=np.inf) >= newer.next_ids[kind]


def test_a_pinned_model_labels_alike_after_its_sessions_expire(sessions):
    learner = taught(sessions.take(slice(1000)), {"retention.sessions": 1000})
    obey(learner, Pin())
    pinned = learner.model
    list(teach(learner, sessions.take(slice(1000, 2500))))
    assert learner.retained.table.serials[0] > 1000
    assert_same_labels(pinned, learner.model, sessions)


def test_the_first_sessions_after_start_from_change_no_label(sessions):
    model, learner = taught(sessions.take(slice(2000))).model, new_learner(SETTINGS, kind=Learner)
    learner.start_from(model)
    assert list(teach(learner, sessions.take(slice(2000, 2450)), batch=50, last=False))
    assert_same_labels(model, learner.model, sessions)


@pytest.mark.parametrize("pause", [0, 30 * DAY])
def test_a_drafting_learner_ends_with_a_whole_model_and_the_same_segments(sessions, pause):
    sessions = delayed(sessions.take(slice(2000)), slice(-60, None), pause)
    paced, drafting = taught(sessions).model, new_learner(SETTINGS, DraftingLearner)
    list(teach(drafting, sessions))
    model = drafting.model
    assert adjusted_rand_score(*(m.label(sessions)["segment"] for m in (model, paced))) > 0.96
    assert sorted(model.ids("segment")) == list(range(model.next_ids["segment"]))
    assert {entry["event"] for entry in model.lineage} == {"born"}
    assert (
        np.mean(model.label(sessions)["interest"] >= 0) > 0.85
    )  # The rest saw only the home page.
    assert model.describe()["sessions"] == paced.describe()["sessions"]
    assert model.label_open(sessions)["confidence"].all()


@pytest.mark.parametrize("retained", [500, 1900, 10_000])
def test_a_drafting_learner_ends_with_the_same_components(sessions, retained):
    sessions, found = sessions.take(slice(2000)), []
    for kind in (PacedLearner, DraftingLearner):
        learner = new_learner({**SETTINGS, "retention": {"sessions": retained}}, kind)
        list(teach(learner, sessions))
        assert len(learner.retained) == min(retained, 2000)
        found.append((renumber(learner.components(0, 2000)).tolist(), learner.retained.graph.count))
    assert found[0] == found[1]


@pytest.mark.parametrize("count", [1, 2, 45])
@pytest.mark.parametrize("bounces", [True, False])
def test_a_few_sessions_of_one_kind_all_get_a_segment(sessions, count, bounces):
    few = sessions.take(np.flatnonzero((sessions.rows["events"] == 1) == bounces)[:count])
    model = taught(few).model
    assert sum(segment["sessions"] for segment in model.describe()["segments"]) == count
    assert len(model.label_open(sessions)) == len(model.label(sessions)) == len(sessions)
