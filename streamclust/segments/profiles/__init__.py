"""Describes segments and interests for people: the content of `segments.json`.

- `describe.py`: their sizes, means, conversion rates and charts.
- `highlights.py`: their typical pages and paths.
- `naming.py`: their generated names.

Of `segments` it imports only `labelling/` and `retained.py`. It may import the layers below.
"""
