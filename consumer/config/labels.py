"""Normalisation and comparison of labels, such as arms and categories."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

Scalar = bool | int | float | str

_INTEGRAL_DECIMAL = re.compile(r"(-?[0-9]+)\.0+")
# Unicode's space separators (category Zs) other than U+0020, such as the no-break space.
_SPACE_SEPARATOR = re.compile(r"[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


def normalize_label(value: Scalar) -> str:
    """Return the canonical text of ``value``, which is the same for every input format.

    >>> [normalize_label(value) for value in (1, 1.0, "1.0", " Web ", True, "TRUE", "007", "1.10")]
    ['1', '1', '1', 'Web', 'true', 'true', '007', '1.10']
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    if not text.isascii():
        text = _SPACE_SEPARATOR.sub(" ", unicodedata.normalize("NFC", text))
    if text.lower() in _BOOLEAN_DIGITS:
        return text.lower()
    integral_match = _INTEGRAL_DECIMAL.fullmatch(text)
    return integral_match[1] if integral_match else text


def compute_match_key(value: Scalar) -> str:
    """Return the key for comparing ``value`` with configured values, ignoring case and spacing.

    >>> compute_match_key("No  E-Mail") == compute_match_key("no e-mail")
    True
    >>> compute_match_key(True) == compute_match_key("1.0")
    True
    """
    text = " ".join(normalize_label(value).casefold().split())
    return _BOOLEAN_DIGITS.get(text, text)


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" suffix with the candidate closest to ``word``, or "" if none is close.

    >>> format_suggestion("Chanel", ["spend", "channel"])
    "; did you mean 'channel'?"
    """
    name_by_key = {compute_match_key(name): name for name in candidates}
    key = compute_match_key(word)
    matches = [name for name in name_by_key if name.endswith(f".{key}")] or get_close_matches(
        key, name_by_key, n=1
    )
    return f"; did you mean {name_by_key[matches[0]]!r}?" if matches else ""
