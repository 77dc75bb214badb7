"""The clustering algorithms: arrays in, arrays out, no I/O."""
