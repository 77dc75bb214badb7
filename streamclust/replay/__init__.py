"""Runs the engine over files that are complete: the commands `replay` and `demo`.

- `run.py`: one replay, from its options to the output folder and the stored state.
- `feeding.py`: gives the engine the input, in time order or as it was recorded.
- `sorting.py` and `scratch.py`: sort more clicks than fit in memory.
- `pipeline.py`: runs the stages on several threads.

It may import `consumers`, `runner` and the layers below them, but not `daemon` or `cli`.
"""
