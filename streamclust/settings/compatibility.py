"""Which changes of settings a stored state cannot take."""

from streamclust.settings.features import FeatureSettings


def refused_changes(old: FeatureSettings, new: FeatureSettings) -> list[str]:
    """The retained sessions' events are gone, so what was counted from them cannot change.

    Any other setting applies from the restart on, or from the next reconcile.
    """
    changed = {
        "features.counters": list(old.counters.items()) != list(new.counters.items()),
        "features.outcome": old.outcome != new.outcome,
    }
    return [key for key, differs in changed.items() if differs]
