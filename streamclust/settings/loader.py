"""Reads settings from a file, the environment and the command line; the later wins."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo

from streamclust.errors import UserError
from streamclust.settings import Settings
from streamclust.settings.section import Section

_PREFIX = "STREAMCLUST_"
_NOT_SETTINGS = {"STREAMCLUST_DATA"}  # Tells the tests and benchmarks where public data is.

_Change = tuple[tuple[str, ...], Any]  # The parts of a dotted key, and its value.


def load_settings(
    config: Path | None = None,
    environment: Mapping[str, str] = {},
    pairs: Iterable[str] = (),
    base: Mapping[str, Any] = {},
) -> Settings:
    """Settings from all sources, over `base`: a mapping of dotted keys to values.

    >>> load_settings(pairs=["graph.threshold=0.6"]).graph.threshold
    0.6
    """
    return validated(read_changes(config, environment, pairs, base))


def read_changes(
    config: Path | None,
    environment: Mapping[str, str],
    pairs: Iterable[str],
    base: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """What the sources set, as nested tables that have not been checked."""
    tree: dict[str, Any] = {}
    for key, value in [
        *_flatten(base),
        *_flatten(_read_file(config) if config else {}),
        *_read_environment(environment),
        *map(_read_pair, pairs),
    ]:
        _put(tree, key, value)
    return tree


def validated(changes: Mapping[str, Any], context: str = "") -> Settings:
    """The default settings with `changes` applied. An error's message begins with `context`."""
    try:
        return Settings.model_validate(changes)
    except ValidationError as error:
        raise UserError(context + _explain(error)) from None


def overlay(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    """`stored` with `changes` applied. They are checked together with the stored settings."""
    tree = stored.model_dump()
    for name, table in changes.items():
        tree[name] = tree.get(name, {}) | table if isinstance(table, dict) else table
    return validated(tree, "with the stored settings, ")


def fields(section: type[Section] = Settings, prefix: str = "") -> dict[str, FieldInfo]:
    """Every setting by its dotted key."""
    found: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            found |= fields(field.annotation, f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def _read_file(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{config} is not TOML in UTF-8: {error}") from None


def _read_environment(environment: Mapping[str, str]) -> Iterator[_Change]:
    keys = {_PREFIX + key.upper().replace(".", "_"): key for key in fields()}
    for name, text in environment.items():
        if name.startswith(_PREFIX) and name not in _NOT_SETTINGS:
            key = keys.get(name.replace("__", "_"))
            if key is None:
                raise UserError(f"unknown setting {name}; the nearest is {_nearest(name, keys)}")
            yield _read_pair(f"{key}={text}")


def _read_pair(pair: str) -> _Change:
    key, equals, text = pair.partition("=")
    key = key.strip()
    if not equals:
        raise UserError(f"--set {key}: expected KEY=VALUE")
    path = tuple(key.split("."))
    if _is_text(key):
        return path, text
    try:
        return path, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return path, text  # Such as `30m`, which TOML would want in quotes.


def _is_text(key: str) -> bool:
    """Whether the setting takes only text, so that `1234` is a password and not a number."""
    if (field := fields().get(key)) is None:
        return False
    return {*(get_args(field.annotation) or [field.annotation])} <= {str, SecretStr, type(None)}


def _flatten(tree: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> Iterator[_Change]:
    for key, value in tree.items():
        path = (*prefix, key) if prefix else tuple(key.split("."))
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, path)
        else:
            yield path, value


def _put(tree: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for name in path[:-1]:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    tree[path[-1]] = value


def _explain(error: ValidationError) -> str:
    """The first fault, without the value: it may be a secret."""
    fault = error.errors()[0]
    key, given = ".".join(map(str, fault["loc"])), fault["input"]
    if fault["type"] == "extra_forbidden":
        while isinstance(given, dict) and given:
            name, given = next(iter(given.items()))
            key += f".{name}"
        return f"unknown setting {key}; the nearest is {_nearest(key, fields())}"
    # A union reports each of its members under a longer location.
    key = next((known for known in fields() if f"{key}.".startswith(f"{known}.")), key)
    causes = [
        other["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        for other in error.errors()
        if ".".join(map(str, other["loc"])).startswith(key)
    ]
    return f"bad setting {key}: {' or '.join(dict.fromkeys(causes))}"


def _nearest(key: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(key, list(known), n=1, cutoff=0)[0]
