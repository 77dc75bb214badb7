"""What is published, and how it is written to files.

- `schema.py`: the columns of sessions and of assignments. `moves.py`: those of audiences' moves.
- `sinks.py`: the kinds of row, and the `Sink` interface that files and topics implement.
- `export.py`: the tables of `streamclust export`. `groups.py`: segments and interests as tables.
- `funnel.py`: the funnel as a table.
- `summary.py`: `summary.json`, `segments.json` and the report.
- `tables.py`: JSON Lines, CSV and Parquet writers. `durable.py`: writes that outlast a power cut.
- `ledger.py`, `merging.py` and `appends.py`: adding to earlier runs' files, each row exactly once.
- `outbox.py`: the same for `audiences.jsonl`, whose rows pass through the state folder.
- `text_rows.py` reads the files back, and `realigning.py` gives them other counters' columns.

It may import `engine`, `report` and the layers below them.
"""
