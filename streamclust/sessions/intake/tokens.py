"""Tells random tokens, such as that of a password reset, from slugs and product codes."""

from streamclust.columns.arrays import Bytes
from streamclust.columns.jit import inlined
from streamclust.columns.scan import LOWER_CASE, is_capital, is_digit, is_letter, peek

TOKEN_BYTES = 16
_GROUPED_CODE_BYTES = 20  # Shorter text in one case, with dashes in it, is usually a product code.

# The weights of the evidence. They were tuned on random tokens, the page names of three sites,
# product codes and programmers' identifiers.
_SCRAP, _LETTER_OF_WORD, _SEPARATOR, _SEPARATE_WORD, _ENOUGH = 6, -1, -16, -24, 14

_VOWELS, _RARE_LETTERS = tuple(b"aeiouy"), tuple(b"jqxz")


@inlined
def looks_random(text: Bytes, start: int, end: int) -> bool:
    """Judge a stretch of letters, digits, dashes and underscores.

    A name that a person made up falls into words and numbers: `Galaxy S 24 Ultra`. Random text
    falls into scraps, which are lone digits and letters that can't be pronounced: `x K 7 Qp 2 m`.
    """
    evidence, at = 0, start
    has_separator = has_capital = has_small = False
    while at < end:
        first, stop = peek(text, at, end), _run_end(text, at, end)
        if is_digit(first):
            evidence += _SCRAP * (stop - at == 1)
        elif not is_letter(first):
            evidence, has_separator = evidence + _SEPARATOR, True
        else:
            has_capital |= is_capital(first)
            has_small |= _is_small(peek(text, stop - 1, end))
            if not _is_word(text, at, stop):
                evidence += _SCRAP
            else:
                begins = at == start or not _is_alphanumeric(peek(text, at - 1, end))
                is_separate = begins and not _is_alphanumeric(peek(text, stop, end))
                evidence += _LETTER_OF_WORD * (stop - at) + _SEPARATE_WORD * is_separate
        at = stop
    may_be_code = has_separator and not (has_capital and has_small)
    shortest = _GROUPED_CODE_BYTES if may_be_code else TOKEN_BYTES
    return end - start >= shortest and evidence >= _ENOUGH


@inlined
def _run_end(text: Bytes, at: int, end: int) -> int:
    """Where the number, the word or the separator at `at` ends. `XMLFile2` has three such runs."""
    first, at = peek(text, at, end), at + 1
    if is_digit(first):
        while is_digit(peek(text, at, end)):
            at += 1
    elif is_letter(first) and _is_small(peek(text, at, end)):
        while _is_small(peek(text, at, end)):
            at += 1
    elif is_capital(first):
        while is_capital(peek(text, at, end)) and not _is_small(peek(text, at + 1, end)):
            at += 1
    return at


@inlined
def _is_word(text: Bytes, start: int, end: int) -> bool:
    vowels = rare = 0
    for at in range(start, end):
        letter = peek(text, at, end) | LOWER_CASE
        vowels += letter in _VOWELS
        rare += letter in _RARE_LETTERS
    return end - start >= 3 and vowels > rare and 5 * vowels >= end - start


@inlined
def _is_small(byte: int) -> bool:
    return is_letter(byte) and not is_capital(byte)


@inlined
def _is_alphanumeric(byte: int) -> bool:
    return is_letter(byte) or is_digit(byte)
