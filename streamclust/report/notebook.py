"""The report as an object that a notebook displays."""

from dataclasses import dataclass, field
from html import escape
from os import PathLike
from pathlib import Path

from streamclust.errors import writing


@dataclass(frozen=True)
class Report:
    """The page of `report.html`. `height` is that of its frame in a notebook, in pixels."""

    html: str = field(repr=False)
    height: int = 800

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page as one file, which needs no network."""
        file = Path(path).expanduser()
        with writing(file):
            file.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart, and its sandbox their scripts.
        return (
            f'<iframe title="Visitor segments" sandbox="allow-scripts" srcdoc="{escape(self.html)}"'
            f' style="width:100%;height:{self.height:d}px;border:0"></iframe>'
        )
