"""Describes segments and interests for people: the content of `segments.json`.

- `describe.py`: puts together a Model's profile, from the retained sessions.
- `totals.py`: daily sums over any labelled sessions, kept in the sparse tables of `cells.py`.
- `sums.py`: reads those, for each segment and interest.
- `figures.py`: the sizes, means, rates, funnel, trends and timeline that follow from the sums.
- `changes.py`: what differs between two periods by more than chance.
- `funnel.py`: how far each session got. `usual_steps.py` finds the steps.
- `highlights.py`: their typical pages, and their paths from `paths.py`.
- `meanings.py`: what sets a segment apart.
- `segment_names.py` and `interest_names.py`: their generated names.

Of `segments` it imports only `labelling/` and `retained.py`. It may import the layers below.
"""
