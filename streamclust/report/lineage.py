"""Turns a Model's list of events into the life of each segment or interest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from streamclust.report.charts import Json
from streamclust.report.wording import moment

_ENDINGS = ("merged", "retired")
_ENDED_SHOWN = 8
_WORDS = {
    "born": "Found",
    "split": "Split off from",
    "merged": "Merged into",
    "retired": "Faded away",
    "restored": "Brought back",
}


@dataclass
class Life:
    """One segment's or interest's bar in the history chart, and what happened to it."""

    id: int
    start: float = 0  # In percent of the history, in which each change takes an equal step.
    end: float = 100
    story: list[str] = field(default_factory=list)


def changes(lineage: Sequence[Json]) -> list[Json]:
    """The events at which an id came or went."""
    return [event for event in lineage if event["event"] in _WORDS]


def told(change: Json) -> str:
    """
    >>> told({"event": "merged", "related": [3]})
    'Merged into 3'
    """
    return f"{_WORDS[change['event']]} {' and '.join(map(str, change['related']))}".strip()


def lives(lineage: Sequence[Json], kind: str, living: Sequence[int]) -> list[Life]:
    """The life of each id in `living`, followed by those of the last few ids that ended."""
    events = [event for event in changes(lineage) if event["kind"] == kind]
    versions = sorted({event["version"] for event in events})
    found = {each: Life(each) for each in living}
    for event in events:
        life = found.setdefault(event["id"], Life(event["id"]))
        position = 100 * versions.index(event["version"]) / len(versions)
        if event["event"] in _ENDINGS:
            life.end = position
        else:
            life.start, life.end = position, 100
        life.story.append(f"{told(event)} on {moment(event['time'])}.")
    ended = sorted((found[each] for each in found.keys() - set(living)), key=lambda life: -life.end)
    return [found[each] for each in sorted(living)] + ended[:_ENDED_SHOWN]
