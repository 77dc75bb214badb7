"""Readers find the fields of records. What the fields mean is in `streamclust.formats.catalog`."""
