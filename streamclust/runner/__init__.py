"""Runs an engine in this process. Replay, the daemon and `Segmenter` all build on it.

- `service`: the engine behind a lock, which is how other threads read and change it.
- `index_keeper`: decides when look-ups are worth an index, which they read without the lock.
- `driver` and `reconciler`: step the engine, and run its reconciles in the background.
- `rehearsal`: compiles the learner's kernels on a second core, in a first run.
- `delivery`: filters and sorts the events of a replay or a `Segmenter`.
- `state_folder`: the snapshots and the outbox in a `--state` folder.
- `actions`: what the `segments`, `audiences`, `export` and `erase` commands do.
- `audiences`: checks a new audience, and adds up each one's size and lift.
- `periods`: reads the page's figures from the engine.
- `archive`: the sessions that a `Segmenter` keeps, to label them again.
- `rejections`: the warning when many records are rejected.
- `checks`: the warnings when the input can't be what was meant.

It may import `output`, `engine` and the layers below them, but not `consumers` or `daemon`.
"""
