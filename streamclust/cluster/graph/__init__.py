"""The connected components of the graph that joins sets of high Jaccard similarity.

- `jaccard`: the graph, for a batch or a stream. Start here.
- `prefixes`, `postings`: the inverted index that finds similar sets, and its storage.
- `unionfind`: the components.
- `thresholds`: how the components change with the threshold.

It imports only the rest of `cluster`, `state` and `columns`.
"""
