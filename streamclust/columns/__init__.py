"""Columns of numbers and text, and the tools for writing compiled loops (kernels) over them.

- `arrays`: the names of array types, and a few operations on flat arrays.
- `jit`: the `kernel` and `inlined` decorators, which compile with numba.
- `compiler`: spares numba the work that kernels have no use for.
- `strings`, `text`: a column of text in one buffer, and operations on it.
- `arrow`: columns as Arrow arrays, and back.
- `packed`: a batch of byte strings, such as Kafka values, in one buffer.
- `distinct`, `vocabulary`: numbering the distinct texts of one batch, or of many.
- `scan`: searching and parsing bytes inside kernels.
- `durations`, `rfc3339`: durations and times as text.
- `json_rows`: one row as JSON, written inside a kernel.
- `threads`: running work on other threads.

This is the lowest layer. Of streamclust it may import only `errors`.
"""
