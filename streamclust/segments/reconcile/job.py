"""A reconcile: sessions expire, and everything is fitted again to those that are left."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.graph.jaccard import JaccardGraph, Nodes
from streamclust.columns.arrays import Ints, Records
from streamclust.columns.threads import on_a_thread
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.bursts import in_bursts, noted
from streamclust.segments.commands import Kind
from streamclust.segments.daily_totals import Expiry
from streamclust.segments.labelling.labels import lasting_ids
from streamclust.segments.labelling.traits import Traits
from streamclust.segments.model import Model
from streamclust.segments.profiles import describe as profiles
from streamclust.segments.profiles.funnel import Funnel, found_steps
from streamclust.segments.profiles.totals import Counted, Measures, Totals
from streamclust.segments.profiles.usual_steps import usual_steps
from streamclust.segments.reconcile.actions import choose_actions
from streamclust.segments.reconcile.chance import fit_chance
from streamclust.segments.reconcile.interests import refit_interests
from streamclust.segments.reconcile.lineage import LineageEvent
from streamclust.segments.reconcile.population import Population
from streamclust.segments.reconcile.refit import refit_behaviour, refit_forecast, updated_meanings
from streamclust.segments.retained import Retained, SessionTable, newest
from streamclust.segments.schedule import data_time
from streamclust.sessions.features import non_bounces
from streamclust.settings import Settings
from streamclust.state.encoding import State

ENOUGH_SESSIONS = 5000  # A fit to this many sessions may replace any Model.
_DRAFT_EXCESS = 1 / 6  # Expiry copies all that stays, so a draft waits until this share is due.


class Rules(NamedTuple):
    """What every reconcile of a learner is run with."""

    settings: Settings
    traits: Traits

    def measures(self, model: Model) -> Measures:
        """What the figures of a Model's segments are worked out from."""
        traits = model.behaviour.space.traits if model.behaviour else self.traits
        return Measures(traits, Funnel.of(model.profile, self.settings.features))


class Fitted(NamedTuple):
    """The part of a reconcile's result that is costly to find, and small enough to store."""

    model: Model  # It gets its version, lineage and given names when it is published.
    events: list[LineageEvent]
    proposed: bool  # There was evidence for other segments, which the next run may confirm.
    failed: bool = False  # Old sessions were expired, but the fit failed.


@dataclass
class Reconciliation:
    """The result of a reconcile, for `Learner.adopt`."""

    fitted: Fitted
    retained: Retained | None  # `None` if the learner can keep the one that it has.
    tree: CFTree | None  # `None` if there is no Model yet, or the fit failed.
    labels: Records | None = None  # Of the sessions that stay, by the Model, unless it is a draft.
    counted: Counted | None = None  # The totals of those sessions, with those labels.
    expired: Totals | None = None  # Those of all that have expired, if the job had an `expiry`.

    @property
    def fit(self) -> State:
        """All that was fitted. From it, `ReconcileJob.run` gives this result again."""
        return {**self.fitted._asdict(), "model": self.fitted.model.to_state()}


@dataclass(frozen=True)
class ReconcileJob:
    """Holds only what never changes, so it can run on any thread while the learner goes on."""

    rules: Rules
    table: SessionTable
    nodes: Nodes
    model: Model
    erasures: int  # How many erasures the table reflects.
    is_erasing: bool  # Whether some of those erasures are yet to be completed.
    proposed: bool  # The reconcile before saw evidence for other segments.
    is_draft: bool  # Nobody will read its Model, so only the segments and their ids are fitted.
    expiry: Expiry | None = None

    def run(self, fit: State | None = None) -> Reconciliation:
        """Reconcile. Given the `fit` of an earlier run, repeat that one without fitting."""
        result = self.only_expire() if fit and fit["failed"] else self._run(fit)
        if result.retained is not None:
            result.retained.make_room()  # Only now, when the fit has let go of its memory.
            measures = self.rules.measures(result.fitted.model)
            result.expired = self.expiry and self.expiry.totals(result.retained.table, measures)
        return result

    def _run(self, fit: State | None) -> Reconciliation:
        table, nodes = self.table, self.nodes
        now, kept = self._kept()
        if len(kept) < table.size:
            table, nodes = table.only(kept, nodes)
        is_stale = len(kept) < self.table.size or not (self.is_draft or self.nodes.are_joined)
        rebuilt: Callable[[], Retained] = partial(self._rebuilt, table, nodes)
        # Build the new graph beside the fit, unless the old one is built too and takes up memory.
        if is_stale and not self.nodes.are_joined:
            rebuilt = on_a_thread(rebuilt).result
        tree = None
        if fit is None and self._may_refit(table, now):
            population = self._population(table)
            fitted, tree = self._refit(population, now)
        else:
            fitted = _loaded(fit) if fit else self._held(table, now)
            if behaviour := fitted.model.behaviour:
                population = self._population(table, behaviour.space.traits)
                tree = population.tree(behaviour.space, self.rules.settings.segments.max_leaves)
        retained = rebuilt() if is_stale else None
        model = fitted.model
        if not (model.behaviour and table.size) or self.is_draft:
            return Reconciliation(fitted, retained, tree)
        clusters = population.session_clusters(model.behaviour)
        labels = model.label(table, clusters)
        if fit is None:
            model = self._with_usual_steps(model, table)
        counted = Counted(self.rules.measures(model), Totals(), table.size)
        counted.totals.add(table, lasting_ids(labels), counted.measures)
        if fit is None:
            nodes = nodes if retained is None else retained.graph.nodes
            model = self._profiled(model, population, nodes, now, clusters, labels, counted.totals)
        return Reconciliation(fitted._replace(model=model), retained, tree, labels, counted)

    def _with_usual_steps(self, model: Model, table: SessionTable) -> Model:
        outcome = self.rules.settings.features.outcome
        steps = usual_steps(table, outcome, found_steps(model.profile))
        return replace(
            model, profile=model.profile | {"usual_steps": [it._asdict() for it in steps]}
        )

    def only_expire(self) -> Reconciliation:
        """Remove expired and erased sessions without fitting, for when `run` has failed.

        Even then, memory must stay bounded and erasures must be completed.
        """
        retained = self._rebuilt(*self.table.only(self._kept()[1], self.nodes))
        model = _limited(self.model, retained.table) if self.is_erasing else self.model
        return Reconciliation(Fitted(model, [], self.proposed, failed=True), retained, None)

    def to_state(self) -> State:
        """The job's sessions are the first of the learner's, so they are not stored twice."""
        return {
            "sessions": self.table.size,
            "erased": np.flatnonzero(self.table.erased),
            "early": self.table.early,
            "model": self.model.to_state(),
            "erasures": [self.erasures, self.is_erasing],
            "proposed": self.proposed,
            "is_draft": self.is_draft,
        }

    @staticmethod
    def from_state(state: State, rules: Rules, retained: Retained) -> ReconcileJob:
        erased = np.zeros(state["sessions"], np.bool_)
        erased[state["erased"]] = True
        table = retained.table.first(len(erased))._replace(erased=erased, early=state["early"])
        nodes, _ = retained.graph.nodes.retain(table.nodes)
        nodes = nodes.joined(retained.graph.threshold)
        model = Model.from_state(state["model"])
        erasures, is_erasing = state["erasures"]
        return ReconcileJob(
            rules, table, nodes, model, erasures, is_erasing, state["proposed"], state["is_draft"]
        )

    def _population(self, table: SessionTable, traits: Traits | None = None) -> Population:
        """What a fit rests on. Unless `traits` are given, their actions are chosen anew."""
        members, is_usual = non_bounces(table.features), ~in_bursts(table.rows["end"])
        members = members[is_usual[members]]
        if traits is None:
            old = self.model.behaviour.space.traits if self.model.behaviour else None
            before = old.actions if old else []
            converted, settings = table.rows["converted"], self.rules.settings
            actions = choose_actions(
                table.counts, table.visitors, converted, members, before, settings
            )
            traits = Traits.chosen(settings.segments.features, settings.features, actions, old)
        return Population.of(traits, table, is_usual, members)

    def _rebuilt(self, table: SessionTable, nodes: Nodes) -> Retained:
        build = JaccardGraph.unjoined if self.is_draft else JaccardGraph.of
        return Retained(table, build(self.rules.settings.graph.threshold, nodes))

    def _held(self, table: SessionTable, now: int) -> Fitted:
        """The result when the Model is not fitted again, because of a pin or too few sessions.

        It goes on naming pages that no retained session has, until an erasure removes them.
        """
        held = Fitted(self.model, [], self.proposed)
        if self.model.is_draft:  # Make a full Model of the draft, before its sessions expire.
            population = self._population(self.table)
            held, _ = replace(self, is_draft=False)._refit(population, now)
        return held._replace(model=_limited(held.model, table)) if self.is_erasing else held

    def _kept(self) -> tuple[int, Ints]:
        """The time that the data has reached, and the rows that stay."""
        retention, ends = self.rules.settings.retention, self.table.rows["end"]
        now = data_time(ends, retention.age) if len(ends) else 0
        kept = np.flatnonzero((ends >= now - retention.age) & ~self.table.erased)
        if len(kept) > retention.sessions:
            # A burst goes first, or it could push out every session that the Model rests on.
            ages = ends[kept] - 2 * retention.age * in_bursts(ends[kept])
            kept = kept[newest(ages, retention.sessions)]
        may_wait = self.is_draft and len(kept) > (1 - _DRAFT_EXCESS) * len(ends)
        return now, np.arange(len(ends)) if may_wait else kept

    def _may_refit(self, table: SessionTable, now: int) -> bool:
        """Whether to fit again. A few sessions after a pause must not replace a Model of many."""
        if self.model.pinned or not table.size:
            return False
        retention = self.rules.settings.retention
        enough = min(ENOUGH_SESSIONS, self.model.fitted_on // 4, retention.sessions // 2)
        return table.size >= enough or now - int(table.rows["end"].min()) > retention.age // 2

    def _refit(self, population: Population, now: int) -> tuple[Fitted, CFTree]:
        settings, table, old = self.rules.settings, population.table, self.model
        if not self.is_draft:
            is_usual = population.is_usual
            fitting = on_a_thread(lambda: refit_interests(table, is_usual, old, settings))
            chance = on_a_thread(lambda: fit_chance(table, is_usual))
        found = refit_behaviour(population, old, settings, self.proposed)
        events = found.matching.events
        run = {
            "reconciled_at": profiles.time_text(now),
            "method": settings.reconcile.method,
            "agreement": found.agreement,
            "bursts": noted(old.profile["bursts"], table.rows["end"], population.is_usual),
        }
        model = replace(
            old,
            behaviour=found.behaviour,
            forecast=None,
            fitted_on=table.size,
            profile=old.profile | run,
            next_ids=old.next_ids | {"segment": found.matching.next_id},
        )
        if not self.is_draft:
            forecast = refit_forecast(population, found.behaviour, old)
            interests, matching = fitting.result()
            next_ids: dict[Kind, int] = {**model.next_ids, "interest": matching.next_id}
            model = replace(
                model,
                forecast=forecast,
                interests=interests,
                next_ids=next_ids,
                chance=chance.result(),
            )
            events = events + matching.events
        return Fitted(model, events, found.proposed), found.tree

    def _profiled(
        self,
        model: Model,
        population: Population,
        nodes: Nodes,
        now: int,
        clusters: Ints,
        labels: Records,
        totals: Totals,
    ) -> Model:
        """`clusters` are each session's segment by number, where `labels` has its id."""
        assert model.behaviour is not None
        assert model.interests is not None
        table, meanings = population.table, updated_meanings(population, model)
        census = profiles.Census(
            table=table,
            nodes=nodes,
            segments=clusters,
            interests=model.interests.clusters_with(labels["interest"]),
            totals=totals,
            interest_ids=model.interests.ids,
            interest_titles=model.interests.titles,
            earlier_interests=model.profile["interests"],
            now=now,
            has_outcome=self.rules.settings.features.has_outcome
            or table.rows["converted"].any().item(),
            meanings=meanings,
        )
        profile = model.profile | profiles.profile(census, model.behaviour)
        return replace(model, profile=profile, meanings=meanings)


def _limited(model: Model, table: SessionTable) -> Model:
    return model.limited_to(Vocabulary(table.page_names), table.count_names)


def _loaded(fit: State) -> Fitted:
    events = [LineageEvent(*event) for event in fit["events"]]
    return Fitted(Model.from_state(fit["model"]), events, fit["proposed"])
