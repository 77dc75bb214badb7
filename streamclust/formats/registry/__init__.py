"""Turns values in Confluent's wire format into JSON, with the schemas of a schema registry.

- `framing`: takes a value apart, and keeps a converter for each schema.
- `client`: the registry's HTTP API.
- `avro`: values in Avro.
- `descriptors`, `protobuf`: schemas and values in Protobuf.

They import `formats.records`, `formats.events`, `columns`, `blocking_http` and `errors`.
"""
