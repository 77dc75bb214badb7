"""The rule of an audience or of an export: an SQL condition over one visitor's fields."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from streamclust.errors import UserError


class Rule(NamedTuple):
    names: frozenset[str]  # The fields that it reads.
    # Given a frame of those, it gives a column with no nulls: whether each row meets the rule.
    condition: pl.Expr


def fields_read(rules: Mapping[str, Rule]) -> set[str]:
    return {name for rule in rules.values() for name in rule.names}


def parse_rule(text: str, fields: Mapping[str, pl.DataType]) -> Rule:
    """Raises a `UserError` that names the fault and its place."""
    try:
        condition = pl.sql_expr(f"({text})").fill_null(False)
        pl.DataFrame(schema=dict(fields)).clear(1).filter(condition)
    except pl.exceptions.PolarsError as error:
        raise UserError(str(error).splitlines()[0]) from None
    return Rule(frozenset(condition.meta.root_names()), condition)
