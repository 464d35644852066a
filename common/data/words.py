"""Splits a query into words."""

import re
import unicodedata

from common.data.faults import brief
from common.data.limits import MAX_QUERY_WORDS
from common.errors import InputError

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Kana and Han, where each character is a token.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
_ASCII_WORD = re.compile("[a-z0-9]+")  # The same words, several times faster.


def fold(text: str) -> str:
    """One spelling for all letter cases and Unicode forms."""
    return unicodedata.normalize("NFKC", text).casefold()


def split_words(query: str) -> list[str]:
    """The runs of letters and digits, in lower case; or, in a query with none, its symbols."""
    text = fold(query)
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text) or text.split()


def checked_query(value: object) -> str:
    """A query with single spaces and none around it, of at least one word and not too many."""
    if value is not None and not isinstance(value, str):
        raise InputError(f"the query is {brief(value)}, not text")
    count = len(split_words(value or ""))
    if not value or not count:
        raise InputError("the query is empty")
    if count > MAX_QUERY_WORDS:
        raise InputError(f"the query has {count:,} words; the limit is {MAX_QUERY_WORDS:,}")
    return " ".join(value.split())
