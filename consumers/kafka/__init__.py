"""Kafka behind one narrow interface, with a driver for each of two client libraries.

- `client`: the interface.
- `connect`: picks a driver.
- `confluent` and `kafka_python` (with `kafka_python_calls` and `partitioner`): the drivers.
- `faults`: turns the libraries' errors into one-line messages.
- `markers`: repairs transactions that a broker has left hanging.
- `cursor`: buffered reading, with a limit for each partition.
- `produce`: sends log files to a topic.

It may import `consumers.files`, and streamclust's `formats` and the layers below that. It knows
nothing of sessions or the engine.
"""
