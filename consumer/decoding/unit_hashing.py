"""Vectorized hashing of unit ids. The hashes are identical in every process."""

import reprlib
from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from consumer.config.labels import normalize_label
from consumer.config.limits import MAX_LABEL_CHARACTERS
from consumer.decoding.values import MISSING_WORDS
from estimators.arrays import Integers

_MAX_ID_LENGTH = 128
_MAX_MISSING_WORD_LENGTH = max(map(len, MISSING_WORDS))
# An id may be an object, as in MongoDB. The built-in repr fails on deeply nested objects.
_NESTED_REPR = reprlib.Repr()
_NESTED_REPR.maxdict = _NESTED_REPR.maxlist = _NESTED_REPR.maxstring = _NESTED_REPR.maxlong = (
    MAX_LABEL_CHARACTERS
)


def _mix_bits(state: Integers) -> Integers:
    """Apply SplitMix64's output function (Steele, Lea and Flood, 2014), which maps 0 to 0."""
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


_MULTIPLIERS = _mix_bits(np.arange(1, _MAX_ID_LENGTH + 1, dtype=np.uint64)) | np.uint64(1)


def hash_unit_ids(ids: Sequence[Any], configured_words: Collection[str] = ()) -> Integers:
    """Return a hash of each id's text, so that 7 and "7" are one unit. A missing id hashes to 0.

    ``configured_words`` are the missing words that are ids in this field.

    >>> from_integer, from_text, from_none = hash_unit_ids([7, "7", None]).tolist()
    >>> from_integer == from_text, from_none
    (True, 0)
    """
    id_types = set(map(type, ids))
    texts = list(map(str.strip if id_types == {str} else str if id_types == {int} else _format_id, ids))
    lengths = set(map(len, texts))
    if id_types != {int} and any(0 < length <= _MAX_MISSING_WORD_LENGTH for length in lengths):
        missing_words = MISSING_WORDS.difference(configured_words)
        if not missing_words.isdisjoint(map(str.lower, filter(None, texts))):
            texts = ["" if text.lower() in missing_words else text for text in texts]
    width = max(lengths, default=0)
    if width > _MAX_ID_LENGTH:
        texts, width = (
            [text if len(text) <= _MAX_ID_LENGTH else _compute_digest(text) for text in texts],
            _MAX_ID_LENGTH,
        )
    # Zero padding adds nothing to the sum, so a hash does not depend on the other ids in the batch.
    characters = np.array(texts, f"U{width or 1}").view(np.uint32).reshape(len(ids), width or 1)
    return _mix_bits(characters @ _MULTIPLIERS[: width or 1])


def _format_id(value: Any) -> str:
    if isinstance(value, list | dict):
        return _NESTED_REPR.repr(value)
    return (
        ""
        if value is None
        else normalize_label(value)
        if isinstance(value, float | bool)
        else str(value).strip()
    )


def _compute_digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
