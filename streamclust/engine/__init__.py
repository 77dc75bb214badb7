"""The deterministic core: one input goes in at each step, and outputs come out.

- `inputs.py`: every kind of input, and the outputs of a step.
- `shard.py`: the half that turns events into sessions. The other half is `segments/learner.py`.
- `core.py`: the engine, which puts the two halves together. `roles.py` has its variants.
- `sampler.py`: chooses the sessions that a worker sends to the learner, and sums up the rest.
- `handover.py`: moves the open sessions when a group changes its roles.
- `feature_changes.py`: converts sessions and Models that have other counters or another outcome.
- `change_feed.py`: decides which changes of label are published.
- `audience_review.py`: decides who enters or leaves an audience.
- `answers.py`: the answers to look-ups and to `assign`. `answer_types.py` lists their fields.
- `answer_index.py`: lets look-ups read while a step runs. `answer_rows.py` writes one as JSON.
- `standings.py`: only the audiences of a look-up, for feature flags and pages.

Nothing here reads a clock, a socket or a file. It may import `visitors`, `segments` and the layers
below them, but not `report`, `output` or anything that runs an engine.
"""
