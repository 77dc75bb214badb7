"""Writes settings.md from the settings' own definitions: `python -m docs.write_settings`."""

import json
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from streamclust.settings import Settings
from streamclust.settings.loader import fields

PAGE = Path(__file__).with_name("settings.md")

INTRODUCTION = """\
# Settings

Each source overrides the one before.

| Source | Example |
|---|---|
| `--config FILE.toml` | `gap = "15m"` under `[sessions]` |
| The environment | `STREAMCLUST_SESSIONS_GAP=15m` |
| `--set KEY=VALUE` | `--set sessions.gap=15m` |

Lists and tables are written as in TOML everywhere: `--set 'filters.exclude=["/admin/*"]'`.
A duration has a unit: `500ms`, `90s`, `30m`, `1h30m`, `7d`. An unknown key or a bad value stops the
start, and the message names it. Give secrets through the environment, as other users can see a
command line.
"""


def row(key, field, defaults):
    for name in key.split("."):
        defaults = defaults[name]
    default = "unset" if defaults in (None, [], {}, "") else f"`{json.dumps(defaults)}`"
    meaning = " ".join(field.description.split()).replace("|", "\\|")
    if get_origin(field.annotation) is Literal:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
    return f"| `{key}` | {default} | {meaning} |\n"


def render():
    defaults, page = Settings().model_dump(mode="json"), INTRODUCTION
    by_table = sorted(fields().items(), key=lambda pair: pair[0].split(".")[0])
    for table, members in groupby(by_table, lambda pair: pair[0].split(".")[0]):
        page += f"\n## {table}\n\n| Key | Default | Meaning |\n|---|---|---|\n"
        page += "".join(row(key, field, defaults) for key, field in members)
    return page


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
