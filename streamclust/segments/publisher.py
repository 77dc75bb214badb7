"""The current Model, those before it, and what an operator may do to them."""

from dataclasses import replace
from typing import Any

from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.errors import UserError
from streamclust.segments.commands import KINDS, Pin, Rename, Unpin
from streamclust.segments.labelling.labels import UNASSIGNED
from streamclust.segments.model import Model
from streamclust.segments.reconcile.lineage import LineageEvent, extended
from streamclust.state.encoding import State

MAX_KEPT = 5
MAX_NAME = 100


class Publisher:
    """Gives each new Model its version, and keeps a few earlier ones to roll back to.

    Versions and ids only rise: even a rollback is published as a new version.
    """

    def __init__(self) -> None:
        self.model = Model()
        self.kept: list[Model] = []  # The last of each of the newest reconciles, oldest first.
        self.unsent: list[Model] = []  # Published, but not yet handed to the learner's caller.

    def publish(self, model: Model, events: list[LineageEvent] | None = None) -> None:
        """Make `model` the current one, under the next version.

        A reconcile or a rollback gives `events`, which say what became of each id. They are added
        to the lineage, and the Model that is replaced is kept.
        """
        current, version = self.model, self.model.version + 1
        lineage, used = current.lineage, current.next_ids
        if events and not current.has_lasting_ids:
            lineage, used = (), model.next_ids
        if events:
            lineage = extended(lineage, events, version, model.profile["reconciled_at"])
            if current.behaviour and not current.is_draft:
                self.kept = [*self.kept, _shelved(current)][-MAX_KEPT:]
        self._send(
            replace(
                model,
                version=version,
                lineage=lineage,
                next_ids={kind: max(used[kind], model.next_ids[kind]) for kind in KINDS},
                given_names=current.given_names,
            )
        )

    def obey(self, command: Rename | Pin | Unpin) -> None:
        """Raises a `UserError`, having changed nothing, if it cannot be done."""
        if isinstance(command, Rename):
            self._rename(command)
        elif isinstance(command, Unpin):
            self.publish(replace(self.model, pinned=False))
        else:
            chosen = self._version(command.version)
            self.publish(replace(chosen, pinned=True), _differences(self.model, chosen))

    def history(self) -> list[dict[str, Any]]:
        return [
            {
                "version": model.version,
                "time": model.profile["reconciled_at"],
                "sessions": model.profile["sessions"],
                **{f"{kind}s": len(model.names(kind)) for kind in KINDS},
            }
            for model in (*self.kept, self.model)
            if model.behaviour
        ]

    def forget_other_pages(self, pages: Vocabulary, categories: Strings) -> None:
        """After an erasure, remove all pages and categories but these from the earlier Models."""
        self.kept = [model.limited_to(pages, categories) for model in self.kept]

    def _send(self, model: Model) -> None:
        self.model = model
        self.unsent.append(model)

    def _rename(self, command: Rename) -> None:
        kind, label, name = command
        if label not in self.model.names(kind):
            raise UserError(f"there is no {kind} {label}")
        if len(name) > MAX_NAME or not name.isprintable():
            raise UserError(f"a name is one line of at most {MAX_NAME} characters")
        names = {**self.model.given_names, (kind, label): name.strip()}
        given = {key: text for key, text in names.items() if text}
        self._send(replace(self.model, version=self.model.version + 1, given_names=given))

    def _version(self, version: int | None) -> Model:
        models = {model.version: model for model in (*self.kept, self.model) if model.behaviour}
        if not models:
            raise UserError("there is no Model to pin yet")
        if version is not None and version not in models:
            raise UserError(f"version {version} is not kept; those that are: {list(models)}")
        return self.model if version is None else models[version]

    def to_state(self) -> State:
        return {"model": self.model.to_state(), "kept": [model.to_state() for model in self.kept]}

    def restore(self, state: State) -> None:
        self.model = Model.from_state(state["model"])
        self.kept = [Model.from_state(model) for model in state["kept"]]


def _shelved(model: Model) -> Model:
    """A copy without the tables that labelling has cached, which are several times its size."""
    return replace(model, interests=model.interests and model.interests.uncached())


def _differences(current: Model, chosen: Model) -> list[LineageEvent]:
    """What a rollback from `current` to `chosen` does to each id."""
    if chosen is current:
        return []
    events = []
    for kind in KINDS:
        now, then = (set(model.ids(kind).tolist()) - {UNASSIGNED} for model in (current, chosen))
        changes = {"continued": now & then, "restored": then - now, "retired": now - then}
        for event, ids in changes.items():
            events += [LineageEvent(kind, event, label) for label in sorted(ids)]
    return events
