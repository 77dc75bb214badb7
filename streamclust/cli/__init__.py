"""The command line: `main`, and a module for each command, under the command's name.

- `options` and `target`: options that several commands share.
- `paths`: finds the input files, and keeps outputs from overwriting them.
- `survey` and `inspection`: what `inspect` finds out, and how it prints that.
- `replaying` and `tables`: progress bars and tables for the terminal.

It may import any other package. A command does so inside its function, so that `--help` is quick.
"""
