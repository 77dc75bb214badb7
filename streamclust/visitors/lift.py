"""What an audience's trial shows: how members did against those held out, and how sure that is.

People look every day, and stop when they like what they see. Ordinary 95% intervals would then find
an effect in a quarter of the campaigns that have none. These are confidence sequences instead: the
level is for all looks together. It is shared between the two measures.

Both measures are treated as counts of conversions, whose intervals are skewed as rare events need.
For the value that is the number of equal orders with the same sum and the same sum of squares, so
one huge order among many small ones counts as little evidence.
"""

from collections.abc import Iterator
from math import hypot, log, sqrt
from typing import Literal, NamedTuple, TypedDict

from streamclust.columns.arrays import Floats
from streamclust.visitors.trials import Arm

type Verdict = Literal["higher", "lower", "mixed", "alike", "too_early"]

_RISK = 0.05 / 2  # For each measure, the chance that any look ever finds what is not there.
# Intervals are tightest, for their level, when the smaller group has ten times so many conversions.
_TUNING = 10
_ALIKE = 0.1  # A difference that is surely under this share of the control group's mean is none.


class Interval(TypedDict):
    mean: float
    low: float
    high: float


class Comparison(TypedDict):
    """One measure, as a mean for each visitor. `difference` is `members` less `held_out`."""

    members: Interval
    held_out: Interval
    difference: Interval
    verdict: Verdict


class Entered(TypedDict):
    """Everyone who has met the rule since the trial began, whether or not they still do."""

    members: int
    held_out: int


class Lift(TypedDict):
    """A measure is null until both groups have visitors, and `value` until there has been some."""

    verdict: Verdict
    summary: str
    entered: Entered
    conversion: Comparison | None
    value: Comparison | None


class _Sample(NamedTuple):
    """A group's sum of a measure, as if it were made of equal amounts of the size `unit`."""

    visitors: float
    total: float
    unit: float

    def interval(self, deviations: float) -> tuple[float, float, float]:
        """The mean, and Jeffreys's bounds with the tails that a normal has beyond `deviations`."""
        from scipy.special import betaincinv, ndtr  # It would add a tenth to every start.

        count, tail = min(self.total / self.unit, self.visitors), ndtr(-deviations)
        hits, misses = count + 0.5, self.visitors - count + 0.5
        low = betaincinv(hits, misses, tail) if count else 0
        high = 1 - betaincinv(misses, hits, tail) if count < self.visitors else 1
        mean = self.total / self.visitors
        return mean, min(low * self.unit, mean), high * self.unit


def lift(arms: Floats) -> Lift:
    """`arms` is as from `Trial.arms`, summed over the shards."""
    both = members, held_out = [Arm(*sums) for sums in arms.tolist()]
    conversion = value = None
    if members.visitors and held_out.visitors:
        conversion = _compare(*(_Sample(arm.visitors, arm.converted, 1) for arm in both))
        value = _compare(*_value_samples(both)) if members.value + held_out.value else None
    verdict, summary = _conclusion(conversion, value)
    return {
        "verdict": verdict,
        "summary": summary,
        "entered": {"members": round(members.visitors), "held_out": round(held_out.visitors)},
        "conversion": conversion,
        "value": value,
    }


def _value_samples(arms: list[Arm]) -> Iterator[_Sample]:
    """A small group has often had no large order yet, so it is taken to be as uneven as both."""
    pooled = sum(arm.squared_value for arm in arms) / sum(arm.value for arm in arms)
    for arm in arms:
        own = arm.squared_value / arm.value if arm.value else 0
        yield _Sample(arm.visitors, arm.value, max(own, pooled))


def _compare(members: _Sample, held_out: _Sample) -> Comparison:
    share = held_out.visitors / (members.visitors + held_out.visitors)
    count = members.total / members.unit + held_out.total / held_out.unit
    deviations = _boundary(max(count * share * (1 - share), 1))
    mean, low, high = members.interval(deviations)
    base, base_low, base_high = held_out.interval(deviations)
    # Newcombe's interval for a difference keeps the skew of the two that it is made from.
    least = mean - base - hypot(mean - low, base_high - base)
    most = mean - base + hypot(high - mean, base - base_low)
    verdict: Verdict = "alike" if max(-least, most) < _ALIKE * base else "too_early"
    return {
        "members": _interval(mean, low, high),
        "held_out": _interval(base, base_low, base_high),
        "difference": _interval(mean - base, least, most),
        "verdict": "higher" if least > 0 else "lower" if most < 0 else verdict,
    }


def _boundary(variance: float) -> float:
    """Robbins's normal mixture boundary, in standard deviations, for a walk with this variance.

    With no effect, each conversion is a step that falls to one group or the other by chance alone,
    however long after entering it comes. So the walk's clock is conversions, and not visitors.
    """
    return sqrt((1 + _TUNING / variance) * log((1 + variance / _TUNING) / _RISK**2))


def _interval(*bounds: float) -> Interval:
    mean, low, high = (float(f"{number:.4g}") for number in bounds)
    return {"mean": mean, "low": low, "high": high}


def _conclusion(conversion: Comparison | None, value: Comparison | None) -> tuple[Verdict, str]:
    if conversion is None:
        return "too_early", "Too early to say: both groups need visitors."
    found = [
        *_findings(conversion, "convert {} often", ".2%"),
        *_findings(value, "spend {}", ",.2f"),
    ]
    if found:
        verdicts, clauses = zip(*found, strict=True)
        verdict: Verdict = verdicts[0] if len(set(verdicts)) == 1 else "mixed"
        return verdict, f"Compared with those held out, members {' and '.join(clauses)}."
    if conversion["verdict"] == "alike":
        return "alike", f"No clear effect: any change in conversion is under {_ALIKE:.0%} of it."
    if not conversion["members"]["mean"] + conversion["held_out"]["mean"]:
        return "too_early", "Too early to say: nobody has converted yet."
    low, high = (100 * conversion["difference"]["low"], 100 * conversion["difference"]["high"])
    doubt = f"the effect on conversion may be anything from {low:+.2f} to {high:+.2f} points"
    return "too_early", f"Too early to say: {doubt}."


def _findings(measure: Comparison | None, deed: str, form: str) -> Iterator[tuple[Verdict, str]]:
    """The measure's verdict and a clause that says it, if the groups differ."""
    if measure and (word := {"higher": "more", "lower": "less"}.get(measure["verdict"])):
        means = f"{measure['members']['mean']:{form}} against {measure['held_out']['mean']:{form}}"
        yield measure["verdict"], f"{deed.format(word)} ({means})"
