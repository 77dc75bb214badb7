"""Runs the engine over files that are complete: `replay`, `demo` and `Segmenter.read`.

- `run.py`: one replay, from its options to the output folder and the stored state.
- `in_memory.py`: one replay for `Segmenter`, which writes no file.
- `playback.py`: what both do, from the files to their labelled sessions.
- `paths.py`: finds the input files, and keeps outputs from overwriting them.
- `feeding.py`: gives the engine the input, in time order or as it was recorded.
- `sorting.py`, `runs.py` and `scratch.py`: sort more clicks than fit in memory.
- `pipeline.py`: runs the stages on several threads.

It may import `consumers`, `runner` and the layers below them, but not `daemon` or `cli`.
"""
