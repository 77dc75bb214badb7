"""Reads input from outside the process: `files` reads files and pipes, and `kafka` topics.

It may import streamclust's `formats`, `settings`, `columns` and `errors`, but nothing of
the engine. Only the commands, replay, analysis and the daemon import it. So the library, apart from
`Segmenter.read`, also works in a project that has a `consumers` module of its own.
"""
