"""How far event time has come, although some visitors' clocks are wrong.

- `clocks.py`: the time of each partition of a live input.
- `timeline.py`: the time of a sorted input, as in a replay.
- `watermarks.py`: from those times, the watermark by which sessions close.

It imports only `columns` and `state`.
"""
