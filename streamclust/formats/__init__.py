"""Turns records (lines, rows or Kafka values) of any known format into batches of events.

In the order in which a file passes through them:

- `detect`, `shapes`, `tables`: recognise the format, and find a table's header.
- `records`: cuts bytes into records. `frames` takes the rows of Parquet and data frames as records.
- `envelopes`: takes records out of a shipper's envelope or a tracker's batch.
- `readers`: find the fields within each record.
- `embedded`: adds the fields of JSON that a record holds as text.
- `catalog`, `conditions`, `mapping`: say which field plays which role, such as time or page.
- `fields`: parse times, amounts, addresses and request lines.
- `visitors`: chooses each record's visitor among its ids and addresses.
- `decoder`: runs the steps from `readers` on, and gives the `Events` of `events`.
- `values`, `registry`: the way in for Kafka values and data frames.

It may import `settings`, `cluster`, `state`, `columns` and `errors`.
"""
