"""The rule of an audience or of an export: an SQL condition over one visitor's fields.

Polars parses and computes it. But its SQL can also read files, tell the time and sum up rows, so a
rule is first cut into tokens, and only those that compute on one row are let through.
"""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

import polars as pl
from polars.exceptions import ColumnNotFoundError, PolarsError, SQLInterfaceError, SQLSyntaxError

from streamclust.errors import UserError
from streamclust.segments.labelling.labels import REASONS
from streamclust.sessions.clicks import CHANNELS, DEVICES
from streamclust.settings.visitors import MAX_RULE_LENGTH
from streamclust.visitors.daily_counts import MAX_DAYS

KEYWORDS = (
    *("AND", "OR", "NOT", "IN", "IS", "NULL", "TRUE", "FALSE", "LIKE", "ILIKE", "BETWEEN"),
    *("CASE", "WHEN", "THEN", "ELSE", "END", "DATE"),
)
FUNCTIONS = ("abs", "coalesce", "greatest", "least", "length", "lower", "round", "starts_with")

_TOKEN = re.compile(
    r"""(?P<text>'(?:[^']|'')*')|(?P<quoted>"[^"]*")|(?P<word>[^\W\d]\w*)"""
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))"
    r"|(?P<sign><=|>=|<>|!=|==|[-+*/%<>=(),])|(?P<other>\w+|\S)"
)
_COMPARISONS = ("=", "==", "!=", "<>", "<", "<=", ">", ">=")
_MAX_DEPTH = 8  # Polars copies some operands, so the cost of nesting grows exponentially.
_CHOICES = {"device": DEVICES, "channel": CHANNELS, "reason": REASONS}


class Rule(NamedTuple):
    names: frozenset[str]  # The fields that it reads.
    # Given a frame of those, it gives a column with no nulls: whether each row meets the rule.
    condition: pl.Expr


class _Token(NamedTuple):
    kind: str  # A group of `_TOKEN`, or "field".
    text: str  # As Polars is given it, but a field is without its quotes.
    start: int
    end: int

    @property
    def word(self) -> str:
        """Its text, unless it is a field, whose name may be like any keyword or sign."""
        return "" if self.kind == "field" else self.text

    @property
    def nesting(self) -> int:
        return (self.word in ("(", "CASE")) - (self.word in (")", "END"))

    def fault(self, cause: str) -> UserError:
        return UserError(f"at character {self.start + 1}, {cause}")


_EDGE = _Token("edge", "", 0, 0)  # Stands before the first token, and after the last.


def fields_read(rules: Mapping[str, Rule]) -> set[str]:
    return {name for rule in rules.values() for name in rule.names}


def parse_rule(text: str, fields: Mapping[str, pl.DataType]) -> Rule:
    """Raises a `UserError` that names the fault and its place.

    >>> parse_rule("Visits > 1", {"visits": pl.Int32()}).names
    frozenset({'visits'})
    """
    if not 0 < len(text.strip()) <= MAX_RULE_LENGTH:
        raise UserError(f"a rule has from 1 to {MAX_RULE_LENGTH:,} characters")
    tokens = [_token(match, fields) for match in _TOKEN.finditer(text)]
    _check_brackets(tokens)
    for before, token, after in zip([_EDGE, *tokens], tokens, [*tokens[1:], _EDGE], strict=False):
        _check_neighbours(before, token, after)
    for place, token in enumerate(tokens):
        _check_comparison(token, tokens[place + 1 :], fields)
    try:
        condition = _condition(tokens, fields)
    except UserError as error:
        # Polars does not say where a fault is, so the first part that has one alone is blamed.
        clause, cause = next(_faults(tokens, fields), (tokens, error))
        raise clause[0].fault(f"{text[clause[0].start : clause[-1].end]!r} {cause}") from None
    return Rule(_names(tokens), condition.fill_null(False))


def _token(match: re.Match[str], fields: Mapping[str, pl.DataType]) -> _Token:
    token = _Token(match.lastgroup or "", match[0], *match.span())
    if token.kind == "other":
        is_quote = token.text in "'\""
        raise token.fault(f"{token.text!r} {'is not closed' if is_quote else 'is not allowed'}")
    if token.kind == "number" and "." in token.text:  # Or Polars would take it for a decimal.
        return token._replace(text=f"{float(token.text):.17e}")
    if token.kind == "word" and token.text.upper() in KEYWORDS:
        return token._replace(text=token.text.upper())
    if token.kind == "word" and match.string[token.end :].lstrip().startswith("("):
        if token.text.lower() not in FUNCTIONS:
            raise token.fault(f"there is no function {token.text}; there are: {_listed(FUNCTIONS)}")
    elif token.kind in ("word", "quoted"):
        return token._replace(kind="field", text=_field_named(token, fields))
    return token


def _field_named(token: _Token, fields: Mapping[str, pl.DataType]) -> str:
    name = token.text.strip('"')
    for field in [name] if name in fields else fields:
        if field.casefold() == name.casefold():
            return field
    names = dict.fromkeys(re.sub(r"_\d+d$", "_Nd", field) for field in fields)
    hints = [f"the nearest is {it}" for it in difflib.get_close_matches(name, list(fields), 1)]
    hints = hints or ["text goes in single quotes, and an event needs a counter in the settings"]
    hints += [f"N is from 1 to {MAX_DAYS}"] * any(field.endswith("_Nd") for field in names)
    raise token.fault(f"there is no {name!r} ({'; '.join(hints)}). There are: {_listed([*names])}")


def _check_brackets(tokens: Sequence[_Token]) -> None:
    opened = []
    for token in (token for token in tokens if token.kind == "sign"):
        if token.text == "(":
            opened.append(token)
        elif token.text == ")" and not (opened and opened.pop()):
            raise token.fault("')' closes no bracket")
    if opened:
        raise opened[-1].fault("'(' is not closed")
    for token, depth in zip(tokens, accumulate(it.nesting for it in tokens), strict=True):
        if depth > _MAX_DEPTH:
            raise token.fault(f"brackets and CASE may be nested at most {_MAX_DEPTH} deep")
    for place in (place for place, token in enumerate(tokens) if token.word == "IN"):
        for token in takewhile(lambda it: it.word != ")", tokens[place + 2 :]):
            if token.kind not in ("text", "number") and token.word not in (",", "-", "NULL"):
                raise token.fault("IN takes a list of plain numbers or texts")


def _check_neighbours(before: _Token, token: _Token, after: _Token) -> None:
    """Refuse the other meanings that Polars has for some tokens."""
    follows_value = before.kind in ("field", "number", "text") or before.nesting < 0
    if token.word == "*" and not follows_value:
        raise token.fault("'*' needs a number on each side")
    if token.word == "DATE" and after.kind != "text":
        raise token.fault("a date is written DATE '2026-01-31'")
    if token.word == "CASE" and after.word != "WHEN":
        raise token.fault("write CASE WHEN condition THEN value ELSE value END")


def _check_comparison(
    field: _Token, rest: Sequence[_Token], fields: Mapping[str, pl.DataType]
) -> None:
    """Refuse the slips that SQL allows, and that would leave an audience empty with no word."""
    rest = rest[bool(rest and rest[0].text == "NOT") :]
    if field.kind != "field" or not rest or rest[0].text not in (*_COMPARISONS, "IN", "BETWEEN"):
        return
    is_list = rest[0].text == "IN"
    for value in takewhile(lambda it: it.text != ")", rest[2:]) if is_list else rest[1:2]:
        if value.text == "NULL":
            raise value.fault("nothing equals NULL: write IS NULL or IS NOT NULL")
        if fields[field.text].is_temporal() and value.kind in ("text", "number"):
            raise value.fault(f"{field.text} is a time: write DATE '2026-01-31', or use days_away")
        choices = _CHOICES.get(field.text)
        if choices and value.kind == "text" and value.text[1:-1] not in choices:
            raise value.fault(
                f"there is no {field.text} {value.text}; there are: {_listed(choices)}"
            )


def _condition(tokens: Sequence[_Token], fields: Mapping[str, pl.DataType]) -> pl.Expr:
    """Raises a `UserError` that ends a sentence about these tokens."""
    sql = _sql(tokens)
    schema = {name: fields[name] for name in _names(tokens)}
    # Polars finds some faults only when it has a value to compute with.
    example = pl.select(pl.lit(1).cast(kind).alias(name) for name, kind in schema.items())
    try:
        condition = pl.sql_expr(f"({sql})")  # In brackets, a last word is not taken for an alias.
        is_boolean = example.select(condition).dtypes == [pl.Boolean]
    except SQLInterfaceError, SQLSyntaxError, ColumnNotFoundError:
        raise UserError("is not a well-formed condition") from None
    except PolarsError:
        kinds = ", ".join(f"{name} is {_type_name(schema[name])}" for name in sorted(schema))
        raise UserError(f"has types that do not go together{kinds and ': '}{kinds}") from None
    if not is_boolean:
        raise UserError("is not true or false: compare it with something")
    return condition


def _sql(tokens: Sequence[_Token]) -> str:
    """A division by zero is made null, since Polars would give a NaN that exceeds every number."""
    words = [f'"{it.text}"' if it.kind == "field" else it.text for it in tokens]
    for sign in (place for place, token in enumerate(tokens) if token.word in ("/", "%")):
        depth = 0
        for place, token in enumerate(tokens[sign + 1 :], sign + 1):
            depth += token.nesting
            if depth == 0 and token.word not in ("+", "-") and token.word.lower() not in FUNCTIONS:
                words[sign], words[place] = f"{words[sign]} NULLIF(", f"{words[place]}, 0)"
                break
    return " ".join(words)


def _faults(
    tokens: Sequence[_Token], fields: Mapping[str, pl.DataType]
) -> Iterator[tuple[Sequence[_Token], UserError]]:
    for clause in _clauses(tokens):
        try:
            _condition(clause, fields)
        except UserError as error:
            yield clause, error


def _clauses(tokens: Sequence[_Token]) -> Iterator[Sequence[_Token]]:
    """The parts between the outermost AND and OR. An empty one is given as the word beside it."""
    first = depth = awaited = 0
    for place, token in enumerate(tokens):
        word, depth = token.word, depth + token.nesting
        if depth == 0 and (word == "OR" or (word == "AND" and not awaited)):
            yield tokens[first:place] or [token]
            first = place + 1
        elif depth == 0:
            awaited += (word == "BETWEEN") - (word == "AND")
    yield tokens[first:] or tokens[-1:]


def _names(tokens: Sequence[_Token]) -> frozenset[str]:
    return frozenset(token.text for token in tokens if token.kind == "field")


def _type_name(kind: pl.DataType) -> str:
    if kind.is_numeric():
        return "a number"
    return "a time" if kind.is_temporal() else "text" if kind == pl.String else "true or false"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(filter(None, names))
