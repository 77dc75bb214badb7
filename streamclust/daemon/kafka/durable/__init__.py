"""Keeps an engine's state in Kafka, so that any instance can continue exactly where it was.

- `task`: an engine with its journal and snapshots.
- `journal` and `snapshots`: the inputs of each step, and the whole state now and then.
- `commit`: the transaction that writes them with the outputs and offsets.
- `membership`: which engines the consumer group assigns to this instance.
- `takeover` and `recovery`: fence an engine's last owner, and rebuild the engine.

Within `daemon.kafka` it may import `options`, `wire` and `runtime`.
"""
