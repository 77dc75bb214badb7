"""Turns records (lines, rows or Kafka values) of any known format into batches of events.

In the order in which a file passes through them:

- `detect`, `tables`: recognise the format, and find a table's header.
- `records`: cuts bytes into records.
- `readers`: find the fields within each record.
- `catalog`, `mapping`: say which field plays which role, such as visitor, time or page.
- `fields`: parse times, amounts, addresses and request lines.
- `decoder`: runs the last three steps, and gives the `Events` of `events`.
- `values`, `avro`: the way in for Kafka values and data frames.

It may import `settings`, `cluster`, `state`, `columns` and `errors`.
"""
