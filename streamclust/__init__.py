"""Turns clickstreams into live visitor segments."""
