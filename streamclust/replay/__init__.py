"""Runs the engine over files."""
