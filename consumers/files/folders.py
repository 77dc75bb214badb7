"""Which files a folder stands for."""

import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PosixPath, PurePath

from consumers.files.decompress import STDIN
from streamclust.errors import UserError

log = logging.getLogger(__name__)


class FoundPath(PosixPath):
    """A file that was found in a folder. Unlike one the user named, it may lack events."""

    folder: Path


def expand(
    paths: Iterable[Path | str], is_left_out: Callable[[FoundPath], bool] = lambda file: False
) -> list[Path]:
    """The files that `paths` stand for, each once.

    A folder stands for all the files below it, except hidden ones and READMEs.
    """
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if path != STDIN and path.is_dir():
            found = [file for file in _visible_files(path) if not is_left_out(file)]
            if not found:
                raise UserError(f"{path}: the folder holds no files to read")
            for file in found:
                files.setdefault(file.resolve(), file)
        elif path == STDIN or path.exists():
            files[path.resolve()] = path
        else:
            raise UserError(f"{path}: no such file")
    return list(files.values())


def is_visible(name: PurePath) -> bool:
    """Whether a file of this name, within a folder or an archive, may hold input."""
    is_hidden = any(part[0] in "._" and part != ".." for part in name.parts)
    return not is_hidden and name.stem.upper() != "README"


def oldest_first(path: PurePath | str) -> tuple[str, int]:
    """A sort key for a rotated set: `access.log.2.gz`, `access.log.1`, `access.log`."""
    rotated = re.fullmatch(r"(.*)\.(\d{1,3})(?:\.\w+)?", str(path))
    return (rotated[1], -int(rotated[2])) if rotated else (str(path), 0)


def _visible_files(folder: Path) -> list[FoundPath]:
    below = [path for path in folder.rglob("*") if is_visible(path.relative_to(folder))]
    for link in (path for path in below if path.is_symlink() and path.is_dir()):
        log.info("%s: skipped, since it is a link to a folder; name it outright to read it", link)
    files = [FoundPath(path) for path in below if path.is_file()]
    for file in files:
        file.folder = folder
    return sorted(files, key=oldest_first)
