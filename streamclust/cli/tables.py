"""Prints tables whose cells may hold text from the input."""

import sys
from collections.abc import Iterable, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table


def printable(text: object) -> str:
    """Remove control characters, so that text from the input cannot control the terminal."""
    return "".join(filter(str.isprintable, str(text)))


def print_table(
    columns: Iterable[Column | str], rows: Iterable[Sequence[object]], *, show_edge: bool = True
) -> None:
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=show_edge)
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
