from streamclust.daemon import warmup
from streamclust.engine.roles import live_engine
from streamclust.settings.features import MAX_COUNTERS
from streamclust.settings.loader import load_settings
from streamclust.settings.visitors import MAX_AUDIENCES


def test_a_site_with_the_most_audiences_and_counters_can_warm_up(monkeypatch):
    engines = []
    monkeypatch.setattr(
        warmup, "live_engine", lambda *it: engines.append(live_engine(*it)) or engines[-1]
    )
    audiences = {f"audiences.a{n}.when": "c0 > 0" for n in range(MAX_AUDIENCES)}
    counters = {f"features.counters.c{n}.event": f"e{n}" for n in range(MAX_COUNTERS)}
    warmup.warm_up(load_settings(base=audiences | counters))
    assert engines[0].learner.model.behaviour
