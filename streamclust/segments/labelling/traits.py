"""Traits: the features that sessions are clustered on, and how each is measured."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Bools, Floats, Ints, Records
from streamclust.columns.jit import kernel
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.errors import UserError
from streamclust.segments.labelling.wording import ACTION, weight_of, wording_of
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.sessions.counts import ALL_EVENTS, Counts
from streamclust.sessions.recount import Measured, Recount
from streamclust.settings.features import BUILT_IN, HISTORY, FeatureSettings, Match

_CHOICES = {"device": DEVICES, "channel": CHANNELS}
_NONE = -1
_LEAST_WEIGHT = 1e-6  # Any less counts as 0: it changes no distance, and its square may vanish.
_NEVER_SEEN_DAYS = 30.0  # The recency of a first visit, and the most for any.
# Where a site tracks several actions, they say more about a visit than its length and pace do. With
# these weights only a crowded segment is split by length, and at a number that its name can state.
_SEVERAL_ACTIONS = 3
_BESIDE_ACTIONS = {"pages": 0.7, "dwell": 0.1, "revisits/pages": 0.1}
# At full weight, a counter that joins such segments later would redraw them and end some ids.
_LATE_COUNTER = 0.1

# Values are rounded to so many steps a unit, 3% on a log scale. That makes most sessions equal
# to some other, and a reconcile several times faster. A light trait has fewer steps.
_STEPS = 32

_RECIPE = np.dtype(
    [
        ("source", np.int64),  # An index of `features_of`, followed by `HISTORY` and `_CHOICES`.
        ("divisor", np.int64),  # Likewise, or `_NONE`.
        ("choice", np.int64),  # If not `_NONE`, the trait is whether the source equals it.
        ("shift", np.float64),  # Clustering sees `log(value + shift)`, or with 0 the value.
    ]
)


_SHIFTS = {"duration": 10.0, "dwell": 10.0, "recency": 0.1}


class Traits:
    """Measures the traits that `weights` names, from features with the columns `feature_names`.

    A Model may outlive its counters. Then `recount` makes those columns from the sessions' own.

    >>> traits = Traits({"pages": 1, "device:mobile": 2, "revisits/pages": 1}, BUILT_IN)
    >>> [wording.high for wording in traits.wordings]
    ['many pages', 'mobile', 'revisits pages']
    """

    def __init__(
        self,
        weights: Mapping[str, float],
        feature_names: Iterable[str],
        recount: Recount | None = None,
    ) -> None:
        self.weights, self.recount = dict(weights), recount
        self.feature_names = tuple(feature_names)
        self.is_action: Bools = np.array([name.startswith(ACTION) for name in weights])
        actions = [name for name in weights if name.startswith(ACTION)]
        self.actions = [name.removeprefix(ACTION) for name in actions]
        self._events = Vocabulary(Strings.of(self.actions))
        sources = (*self.feature_names, *actions, *HISTORY, *_CHOICES)
        self._recipes = np.array([_recipe(name, sources) for name in weights], _RECIPE)
        self.wordings = [wording_of(name) for name in weights]

    @staticmethod
    def chosen(
        changes: Mapping[str, float],
        features: FeatureSettings,
        actions: Sequence[str] = (),
        before: Traits | None = None,
    ) -> Traits:
        """The default traits, with the changes that the setting `segments.features` asks for.

        `before` are those of the Model that the next one will follow.
        """
        weights = dict.fromkeys(("pages", "dwell", "revisits/pages"), 1.0)
        if len(actions) >= _SEVERAL_ACTIONS:
            weights |= _BESIDE_ACTIONS
        weights |= {
            name: _counter_weight(name, rule, before) for name, rule in features.counters.items()
        }
        weights |= {ACTION + event: weight_of(event) for event in actions}
        for name, weight in sorted(changes.items()):  # So `device:mobile` overrides `device`.
            choices = [f"{name}:{choice}" for choice in _CHOICES.get(name, ())]
            weights |= dict.fromkeys(choices or [name], weight)
        names = (*BUILT_IN, *features.counters)
        Traits(weights, names)  # A misspelt name is refused even if its weight is 0.
        weights = {name: weight for name, weight in weights.items() if weight >= _LEAST_WEIGHT}
        if not weights:
            raise UserError("segments.features: at least one feature needs a weight above 0")
        return Traits(weights, names)

    def features_of(self, sessions: Measured) -> NDArray[Any]:
        """Their features, and then a column for each of `actions` that says if it happened."""
        whole = np.full(len(sessions.features), ALL_EVENTS)
        features = self.recount.features(sessions) if self.recount else sessions.features
        return self.with_action_columns(features, sessions.counts, whole)

    def with_action_columns(
        self, features: NDArray[Any], counts: Counts, first_events: Ints
    ) -> NDArray[Any]:
        """Like `features_of`, for `features` that are of each session's `first_events` alone."""
        if not self.actions:
            return features
        found = counts.of_events(self._events.find(counts.names), len(self.actions), first_events)
        return np.hstack([features, found > 0], dtype=np.float32)

    def plain(self, rows: Records, features: NDArray[Any]) -> Floats:
        """A column for each trait, in plain units, from `SESSION` rows and their `features_of`."""
        features = np.require(features, np.float32, ["C", "W"])
        return _measure(self._recipes, np.require(rows, None, ["C", "W"]), features)

    def compressed(self, plain: Floats) -> Floats:
        """Plain values with their long tails drawn in, and only the weightiest of the actions.

        A visit that searched and then checked out belongs with the others that checked out.
        """
        weights = np.array([*self.weights.values()], np.float64)
        ranks, steps = weights * self.is_action, np.ceil(_STEPS * weights.clip(max=1))
        return _compress(self._recipes, ranks, steps, np.ascontiguousarray(plain))


def _counter_weight(name: str, rule: Match, before: Traits | None) -> float:
    if before is None:
        return 1.0
    fitted = before.recount.new if before.recount else {}
    name = next((earlier for earlier, its_rule in fitted.items() if its_rule == rule), name)
    if name in before.weights:
        is_late = before.weights[name] == _LATE_COUNTER
    else:
        is_late = len(before.actions) >= _SEVERAL_ACTIONS
    return _LATE_COUNTER if is_late else 1.0


def _recipe(name: str, sources: Sequence[str]) -> tuple[int, int, int, float]:
    numbers = [source for source in sources if source not in (*_CHOICES, "bounce")]
    kind, _, choice = name.partition(":")
    top, _, bottom = name.partition("/")
    if name in numbers:
        shift = 0.0 if name.startswith(ACTION) else _SHIFTS.get(name, 1.0)
        return sources.index(name), _NONE, _NONE, shift
    if choice in _CHOICES.get(kind, ()):
        return sources.index(kind), _NONE, _CHOICES[kind].index(choice), 0.0
    if top in numbers and bottom in numbers:
        shift = 0.0 if name == "revisits/pages" else _SHIFTS.get(top, 0.5)
        return sources.index(top), sources.index(bottom), _NONE, shift
    known = [*numbers, *_CHOICES, *(f"{number}/pages" for number in numbers)]
    known += [f"{kind}:{choice}" for kind, choices in _CHOICES.items() for choice in choices]
    (nearest,) = difflib.get_close_matches(name, known, 1, 0)
    raise UserError(f"segments.features: there is no feature {name!r}; the nearest is {nearest!r}")


@kernel
def _measure(recipes: Records, rows: Records, features: NDArray[np.float32]) -> Floats:
    width = features.shape[1]
    values, sources = np.empty((len(rows), len(recipes))), np.empty(width + 5)
    for at in range(len(rows)):
        row = rows[at]
        for feature in range(width):
            sources[feature] = features[at, feature]
        away = row["days_away"] if row["visits_before"] else _NEVER_SEEN_DAYS
        sources[width] = min(away, _NEVER_SEEN_DAYS)
        sources[width + 1], sources[width + 2] = row["visits_before"], row["value_before"]
        sources[width + 3], sources[width + 4] = row["device"], row["channel"]
        for trait in range(len(recipes)):
            recipe = recipes[trait]
            value = sources[recipe["source"]]
            if recipe["divisor"] != _NONE:
                value /= max(sources[recipe["divisor"]], 1.0)
            elif recipe["choice"] != _NONE:
                value = 1.0 if value == recipe["choice"] else 0.0
            values[at, trait] = min(value, 1e15) if value > 0 else 0.0
    return values


@kernel
def _compress(recipes: Records, ranks: Floats, steps: Floats, plain: Floats) -> Floats:
    """`ranks` has the weight of each action, and 0 for any other trait."""
    values = np.empty(plain.shape)
    for at in range(len(plain)):
        furthest = 0.0
        for trait in range(len(recipes)):
            furthest = max(furthest, ranks[trait] * plain[at, trait])
        for trait in range(len(recipes)):
            value, shift = plain[at, trait], recipes[trait]["shift"]
            value = 0.0 if 0 < ranks[trait] < furthest else value
            compressed = np.log(value + shift) if shift else value
            values[at, trait] = np.rint(steps[trait] * compressed) / steps[trait]
    return values
