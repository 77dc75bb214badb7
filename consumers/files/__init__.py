"""Reads files, folders, archives and pipes as chunks of records.

- `inputs`: all the files of a command as one input. Start here.
- `folders`, `archives`, `copies`: which files there are, and which repeat others.
- `read`: one file as chunks, with the checks that need the whole file.
- `decompress`, `transcoding`, `signatures`: from a file to its bytes in UTF-8.
- `chunks`: from bytes to whole records, and the position to resume from.
- `parquet`, `parquet_rows`: Parquet files, as chunks and as batches of bounded size.
- `tail`: follows a growing log through rotation.

It imports streamclust's `formats`, `settings`, `columns` and `errors`.
"""
