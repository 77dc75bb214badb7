"""The base of every group of settings."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from streamclust.columns.durations import format_duration, parse_duration

Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
OR_JUST_ONE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
OneOrMore = Annotated[tuple[str, ...], OR_JUST_ONE]


class Section(BaseModel):
    """A table of the config file. The docstring under each field is its documentation."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )
