"""The cycle that an instance repeats while it has work: read, step the engines, commit.

- `stream`: the part that every role shares.
- `learning`: the active instance, in the roles "all" and "learner".
- `worker` and `shard_idleness`: a worker and its shards.
- `source`: reads the input topic.

Within `daemon.kafka` it may import `durable`, `options`, `wire` and `runtime`.
"""
