"""Clustering by density.

- `dbscan`: DBSCAN on points, built on the `search` of a `kdtree`.
- `dbscan_sets`: DBSCAN on sets, under the Jaccard distance.
- `optics`: OPTICS.

It imports only the rest of `cluster`, and `columns`.
"""
