"""The command line. Commands import their work late, so that `--help` is instant."""
