"""The work of `streamclust cluster`: one clustering method, run once on a file.

- `request`: the command's arguments and its result.
- `content`, `headers` and `files`: read the file, as a table or as transactions.
- `columns` and `numeric`: turn a table into points, and cluster those.
- `baskets`: clusters transactions.
- `summary`: prints the result.

It may import `consumers` and the library's packages, but not `cli`, `daemon` or `replay`.
"""
