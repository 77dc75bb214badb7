"""The daemon on Kafka: exactly once, with all its state in topics."""
