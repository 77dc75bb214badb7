"""Which settings cannot be changed once there is stored state."""

from streamclust.settings.features import FeatureSettings


def refused_changes(old: FeatureSettings, new: FeatureSettings) -> list[str]:
    """The keys of the settings that differ, and that a stored state cannot follow.

    The events of the retained sessions are gone, so their counters and outcome cannot be counted
    again. Any other setting applies from the restart on, or from the next reconcile.
    """
    changed = {
        "features.counters": list(old.counters.items()) != list(new.counters.items()),
        "features.outcome": old.outcome != new.outcome,
    }
    return [key for key, differs in changed.items() if differs]
