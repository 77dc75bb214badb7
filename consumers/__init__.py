"""Kafka and log files in, batches of events out. Nothing here imports streamclust."""
