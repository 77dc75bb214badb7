"""Kafka behind one narrow interface."""
