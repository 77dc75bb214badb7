"""Describes segments and interests for people: the content of `segments.json`.

- `describe.py`: puts together a Model's profile, from the retained sessions.
- `totals.py`: sums over any labelled sessions, retained or written to a file.
- `figures.py`: the sizes, means, rates, trends and timeline that follow from those sums.
- `highlights.py`: their typical pages, and their paths from `paths.py`.
- `meanings.py`: what sets a segment apart.
- `segment_names.py` and `interest_names.py`: their generated names.

Of `segments` it imports only `labelling/` and `retained.py`. It may import the layers below.
"""
