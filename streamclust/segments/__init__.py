"""From closed sessions to segments and interests.

- `learner.py`: the learner half of the engine. `live_learner.py` and `learner_kinds.py` have its
  variants, and `learning_state.py` its counts. `online.py` is what it learns between reconciles.
- `model.py`: the Model, which labels sessions with the parts in `labelling/`.
- `retained.py`: the sessions that the learner keeps.
- `daily_totals.py`: its sums for each day, which outlast those sessions.
- `bursts.py`: floods of sessions, which no fit may rest on.
- `schedule.py`: when a reconcile is due. `reconcile/` runs it.
- `profiles/`: describes and names what was found.
- `publisher.py` and `commands.py`: versions of the Model, and renaming and pinning.
- `scorecard.py`: how well the chance of converting has foretold later sessions.
- `queries.py`: reads the learner for look-ups, exports and metrics.

It may import `sessions` and the layers below, but not `engine` or anything above that.
"""
