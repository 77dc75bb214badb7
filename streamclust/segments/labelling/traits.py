"""Traits: the features that sessions are clustered on, and how each is measured."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamclust.columns.arrays import Floats, Records
from streamclust.columns.jit import kernel
from streamclust.errors import UserError
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.settings.features import BUILT_IN, HISTORY, FeatureSettings

_CHOICES = {"device": DEVICES, "channel": CHANNELS}
_NONE = -1
_LEAST_WEIGHT = 1e-6  # Any less counts as 0: it changes no distance, and its square may vanish.
_NEVER_SEEN_DAYS = 30.0  # The recency of a first visit, and the most for any.

# Values are rounded to so many steps a unit, 3% on a log scale. That makes most sessions equal
# to some other, and a reconcile several times faster.
_STEPS = 32

_RECIPE = np.dtype(
    [
        ("source", np.int64),  # An index of the features, followed by `HISTORY` and `_CHOICES`.
        ("divisor", np.int64),  # Likewise, or `_NONE`.
        ("choice", np.int64),  # If not `_NONE`, the trait is whether the source equals it.
        ("shift", np.float64),  # Clustering sees `log(value + shift)`, or with 0 the value.
    ]
)


class Wording(NamedTuple):
    """How a trait is put into words in profiles and in the names of segments."""

    label: str
    unit: str
    high: str  # The words for a segment that has much of the trait.
    low: str
    choice_of: str = ""  # Such as "device", whose choices exclude each other.


_WORDINGS = {
    "pages": Wording("pages viewed", "", "many pages", "few pages"),
    "distinct_pages": Wording("distinct pages", "", "many different pages", "few different pages"),
    "duration": Wording("length of the visit", "s", "long visits", "short visits"),
    "dwell": Wording("time per page", "s", "slow reading", "quick clicks"),
    "revisits": Wording("revisits", "", "many revisits", "few revisits"),
    "revisits/pages": Wording("views that are revisits", "%", "revisits pages", "few revisits"),
    "recency": Wording("days since the last visit", "", "new or long away", "back soon"),
    "frequency": Wording("earlier visits", "", "regulars", "newcomers"),
    "past_value": Wording("value of earlier visits", "", "high past value", "low past value"),
}
_SHIFTS = {"duration": 10.0, "dwell": 10.0, "recency": 0.1}


class Traits:
    """Measures the traits that `weights` names, from features with the columns `feature_names`.

    >>> traits = Traits({"pages": 1, "device:mobile": 2, "revisits/pages": 1}, BUILT_IN)
    >>> [wording.high for wording in traits.wordings]
    ['many pages', 'mobile', 'revisits pages']
    """

    def __init__(self, weights: Mapping[str, float], feature_names: Iterable[str]) -> None:
        self.weights = dict(weights)
        self.feature_names = tuple(feature_names)
        sources = (*self.feature_names, *HISTORY, *_CHOICES)
        self._recipes = np.array([_recipe(name, sources) for name in weights], _RECIPE)
        self.wordings = [_wording(name) for name in weights]

    @staticmethod
    def chosen(changes: Mapping[str, float], features: FeatureSettings) -> Traits:
        """The default traits, with the changes that the setting `segments.features` asks for."""
        weights = dict.fromkeys(("pages", "dwell", "revisits/pages", *features.counters), 1.0)
        for name, weight in sorted(changes.items()):  # So `device:mobile` overrides `device`.
            choices = [f"{name}:{choice}" for choice in _CHOICES.get(name, ())]
            weights |= dict.fromkeys(choices or [name], weight)
        names = (*BUILT_IN, *features.counters)
        Traits(weights, names)  # A misspelt name is refused even if its weight is 0.
        weights = {name: weight for name, weight in weights.items() if weight >= _LEAST_WEIGHT}
        if not weights:
            raise UserError("segments.features: at least one feature needs a weight above 0")
        return Traits(weights, names)

    def plain(self, rows: Records, features: NDArray[Any]) -> Floats:
        """A column for each trait, in plain units. `rows` are of `SESSION`."""
        features = np.require(features, np.float32, ["C", "W"])
        return _measure(self._recipes, np.require(rows, None, ["C", "W"]), features)

    def compressed(self, plain: Floats) -> Floats:
        """Plain values with their long tails drawn in."""
        return _compress(self._recipes, np.ascontiguousarray(plain))


def _recipe(name: str, sources: Sequence[str]) -> tuple[int, int, int, float]:
    numbers = [source for source in sources if source not in (*_CHOICES, "bounce")]
    kind, _, choice = name.partition(":")
    top, _, bottom = name.partition("/")
    if name in numbers:
        return sources.index(name), _NONE, _NONE, _SHIFTS.get(name, 1.0)
    if choice in _CHOICES.get(kind, ()):
        return sources.index(kind), _NONE, _CHOICES[kind].index(choice), 0.0
    if top in numbers and bottom in numbers:
        shift = 0.0 if name == "revisits/pages" else _SHIFTS.get(top, 0.5)
        return sources.index(top), sources.index(bottom), _NONE, shift
    known = [*numbers, *_CHOICES, *(f"{number}/pages" for number in numbers)]
    known += [f"{kind}:{choice}" for kind, choices in _CHOICES.items() for choice in choices]
    (nearest,) = difflib.get_close_matches(name, known, 1, 0)
    raise UserError(f"segments.features: there is no feature {name!r}; the nearest is {nearest!r}")


def _wording(name: str) -> Wording:
    if name in _WORDINGS:
        return _WORDINGS[name]
    words = name.replace("_", " ")
    kind, _, choice = words.partition(":")
    if choice:
        described = choice if kind == "device" and choice != "unknown" else f"{choice} {kind}"
        return Wording(f"{kind} is {choice}", "%", described, f"not {described}", kind)
    if "/" in name:
        ratio = words.replace("/pages", "/page").replace("/", " per ")
        return Wording(ratio, "", f"high {ratio}", f"low {ratio}")
    if words.endswith("s"):
        return Wording(words, "", f"many {words}", f"few {words}")
    return Wording(words, "", f"with {words}", f"no {words}")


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
def _compress(recipes: Records, plain: Floats) -> Floats:
    values = np.empty(plain.shape)
    for at in range(len(plain)):
        for trait in range(len(recipes)):
            value, shift = plain[at, trait], recipes[trait]["shift"]
            compressed = np.log(value + shift) if shift else value
            values[at, trait] = np.rint(_STEPS * compressed) / _STEPS
    return values
