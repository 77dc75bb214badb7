"""Taking engines over from their last owner, who may have died inside a transaction."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

from consumers.kafka.client import Committed, Topic
from streamclust.columns.durations import SECOND
from streamclust.daemon.kafka.durable.commit import Committer
from streamclust.daemon.kafka.durable.membership import GroupMember
from streamclust.daemon.kafka.durable.recovery import Recovery
from streamclust.daemon.kafka.durable.task import Task
from streamclust.daemon.kafka.options import Context
from streamclust.daemon.kafka.wire.topics import Home
from streamclust.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")

_SHARDS_AT_ONCE = 12  # Each is mostly waiting for the brokers, with clients of its own.


def join(context: Context, clients: ExitStack, *, as_worker: bool) -> GroupMember:
    """A group is dealt the partitions of a journal. The learner's has one, so it is an election."""
    options = context.options
    name, journal = options.group, context.topics.journal
    if as_worker:
        name, journal = options.workers_group, context.shared.shard_journal
    group = clients.enter_context(closing(context.cluster.join(name, journal.name)))
    return GroupMember(group, options.settings.kafka.max_rebalance / SECOND)


def open_committer(context: Context, clients: ExitStack, shard: int | None = None) -> Committer:
    """Take the learner's or a shard's transactional id, which ends its last transaction."""
    name = f"streamclust.{context.options.group}" + ("" if shard is None else f".shard-{shard}")
    written = [*context.topics.written, *(context.shard_topics or ())]
    markers = clients.enter_context(closing(context.cluster.markers(name, written)))
    markers.mend()
    writer = clients.enter_context(closing(context.cluster.writer(name)))
    return Committer(writer, markers, context.topics.input.name)


def take_learner(context: Context, member: GroupMember) -> tuple[Task, bool]:
    """The engine that learns, in the role that it was stored in, and whether it is new."""
    home = context.topics.home(context.shard_topics)
    recovery = Recovery(context, home)
    task = _unless_replaced(member, partial(recovery.run, _committed(context, member, home)))
    return task, recovery.is_new


def take_shards(
    context: Context, clients: ExitStack, member: GroupMember, gained: Collection[int]
) -> tuple[Committer, dict[int, Task]]:
    """A worker writes under its first shard's id, so a dead one's is among those dealt anew."""

    def fence(shard: int) -> None:
        with ExitStack() as unused:
            open_committer(context, unused, shard)

    def recover(shard: int) -> Task:
        return Recovery(context, context.shared.home(shard)).run(committed)

    if gained:
        log.info("taking over the shards %s", ", ".join(map(str, sorted(gained))))
    first = min(member.partitions)
    committer = open_committer(context, clients, first)
    _side_by_side(context, fence, set(gained) - {first})
    committed = _committed(context, member, context.shared.home(first)) if gained else {}
    return committer, _unless_replaced(member, partial(_side_by_side, context, recover, gained))


def _committed(
    context: Context, member: GroupMember, home: Home
) -> dict[Topic, dict[int, Committed]]:
    return {t: member.group.committed(t) for t in (context.topics.input, home.inbox) if t}


def _unless_replaced(member: GroupMember, recover: Callable[[], T]) -> T:
    try:
        return recover()
    except UserError:
        member.confirm()  # If it froze and was replaced, it saw the topics half changed.
        raise


def _side_by_side(
    context: Context, work: Callable[[int], T], shards: Iterable[int]
) -> dict[int, T]:
    results: dict[int, T] = {}
    waiting = sorted(shards)
    while waiting:
        some, waiting = waiting[:_SHARDS_AT_ONCE], waiting[_SHARDS_AT_ONCE:]
        futures = {shard: context.runtime.in_background(partial(work, shard)) for shard in some}
        # None may still be taking an id when a failure makes this instance leave the group.
        for future in futures.values():
            future.exception()
        results |= {shard: future.result() for shard, future in futures.items()}
    return results
