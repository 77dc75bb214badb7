"""The clustering algorithms: arrays in, arrays out, no I/O.

- `methods`: the numeric methods by name. Start here.
- `cftree`, `projected`, `partition`, `hierarchy`, `density`: BIRCH's tree, projected clustering,
  k-means and k-medoids, hierarchies, and DBSCAN and OPTICS.
- `graph`, `mixture`: the methods for sets of items, such as the pages of a session.
- `points`, `sets`, `nearest`, `lanes`: what the methods share.

It may import `state`, `columns` and `errors`.
"""
