"""The key paths at which a field can occur in a message, given its dotted path and the envelope."""

from collections.abc import Iterator

from consumer.config import Settings

KeyPath = tuple[str, ...]

# The metadata fields of a Debezium row whose envelope the connector has removed.
OPERATION_FIELD = "__op"
DELETED_FIELD = "__deleted"

ROW_KEY_PATHS: dict[str, list[KeyPath]] = {
    "none": [()],
    "connect": [("payload",), ()],
    "debezium": [("after",), ("payload", "after")],
}


def list_configured_fields(settings: Settings) -> list[str]:
    """Return the distinct fields that any experiment reads, in order of first use."""
    fields = (
        field
        for experiment in settings.experiments
        for field in (*experiment.number_typed_fields, *experiment.label_fields)
    )
    return list(dict.fromkeys(fields))


def build_key_paths(settings: Settings) -> dict[str, list[KeyPath]]:
    """Return each field's candidate key paths. The first path with a non-null value is used."""
    envelope = settings.input.envelope
    key_paths = {
        field: [row + keys for row in ROW_KEY_PATHS[envelope] for keys in _expand_dotted_path(field)]
        for field in (*list_configured_fields(settings), OPERATION_FIELD, DELETED_FIELD)
    }
    if envelope == "debezium":
        key_paths[OPERATION_FIELD] += [("op",), ("payload", "op")]
    return key_paths


def wrap_in_envelope(row: bytes, envelope: str) -> bytes:
    """Return the JSON ``row`` as a message that is valid for ``envelope``."""
    return b'{"op":"c","after":%b}' % row if envelope == "debezium" else row


def _expand_dotted_path(path: str) -> Iterator[KeyPath]:
    """Yield the key paths for ``path``. Each dot is either a separator or part of a key.

    >>> list(_expand_dotted_path("a.b.c"))
    [('a', 'b', 'c'), ('a', 'b.c'), ('a.b', 'c'), ('a.b.c',)]
    """
    for index, char in enumerate(path):
        if char == ".":
            yield from ((path[:index], *suffix) for suffix in _expand_dotted_path(path[index + 1 :]))
    yield (path,)
