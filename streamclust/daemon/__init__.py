"""The long-running forms of streamclust, which read live input and answer over HTTP.

- `kafka/`: `run` on a Kafka topic.
- `follow` and `demo`: `run --follow` and `demo --serve`, which share the loop in `live`.
- `http/`: the API, the page and the metrics.
- `idleness`: decides when a partition no longer holds back the watermark.
- `warmup` and `memory`: compile the kernels ahead of need, and keep the process small.

It may import `consumers` and the library's packages, but not `cli`, `replay` or `analysis`.
"""
