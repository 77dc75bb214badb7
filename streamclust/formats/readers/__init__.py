"""Readers find the fields of records. What the fields mean is in `formats.catalog`.

- `cells`: the `Reader` base class and `Cells`, its result.
- `json_objects`, `delimited`, `access_log`, `template`: a reader for each syntax.
- `arrow_rows`: the same for rows in Arrow's columns.
- `paths`: which key is which field, for `json_objects` and `arrow_rows`.
- `proxies`: HAProxy's syntax, and the lines in which a load balancer logs no HTTP request.
- `missing`: the texts, such as "null" and "-", that stand for a missing value.

They import `formats.catalog`, `formats.records`, `columns` and `errors`.
"""
