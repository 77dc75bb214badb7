"""The deterministic core."""
