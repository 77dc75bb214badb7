"""How state becomes bytes and comes back, whichever release wrote it.

- `encoding`: the `State` type, and its one checksummed encoding.
- `migrations`: upgrades of state that has an older format.

Nothing here touches files or Kafka. It may import `columns` and `errors`.
"""
