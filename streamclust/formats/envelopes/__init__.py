"""Takes events out of the envelopes of log shippers, and out of the batches of trackers.

- `scanning`: finds what an envelope holds, and the elements of an array.
- `opening`: opens envelopes level by level, and hands their fields down.
- `decoder`: a `Decoder` for JSON records, any of which may be an envelope.

Which fields hold an envelope's contents is in `formats.catalog.shippers`.
"""
