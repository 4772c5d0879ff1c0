"""State as plain data: numbers, text, lists and dictionaries. Loading it never runs stored code.

docs/state.md describes the format.
"""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from estimators.serialization.errors import NewerFormatError, StateFormatError
from estimators.serialization.migration import Fields, StoredObject, migrate_state
from estimators.serialization.schema import ClassSchema, load_declarations

FORMAT_VERSION = 2
_TAG_KEY, _VERSION_KEY = "$", "$version"
# A class name cannot hold a dot, so no user's tag has this prefix.
_BUILT_IN_PREFIX = "olos."
# Each of these packages has a state_schema.toml and a state_migrations.py.
_BUILT_IN_PACKAGES = ("estimators", "consumer")
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, bytes})


class Storable:
    """An object whose attributes are its whole state.

    Attributes may hold plain values, lists, tuples, dictionaries, numeric arrays and other storables.
    Those named in ``transient`` are caches: they are omitted, and are ``None`` after loading.

    A subclass of yours needs no declaration. It is stored under its class name and attribute names.
    """

    transient: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        tag = get_tag(cls)
        registered = CLASSES_BY_TAG.get(tag)
        if registered is not None and registered.__module__ != cls.__module__:
            raise TypeError(
                f"{registered.__module__} already stores a class named {cls.__name__}; rename yours"
            )
        CLASSES_BY_TAG[tag] = cls

    def to_state(self, *, binary: bool = False) -> dict[str, Any]:
        """Return the state as plain data. With ``binary``, arrays are bytes, which suits MessagePack."""
        tag, schema = _CLASS_DESCRIPTIONS.get(type(self)) or _describe_class(type(self))
        fields = vars(self)
        if self.transient:
            fields = {name: value for name, value in fields.items() if name not in self.transient}
        # A state that could not be loaded must never replace one that can, so writing validates too.
        state = {_TAG_KEY: tag, _VERSION_KEY: FORMAT_VERSION, **fields}
        for name, value in fields.items():
            if type(value) not in _PLAIN_TYPES:
                state[name] = _encode_value(value, binary)
        if schema and (ordered := schema.validate_fields(fields)) is not fields:
            return {name: state[name] for name in (_TAG_KEY, _VERSION_KEY, *ordered)}
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the object that ``to_state`` stored, in this or any earlier format.

        Raises ``ValueError`` if ``state`` does not match its format's schema or has a later format.
        """
        try:
            restored = _decode_value(_upgrade_state(state), _create_instance)
        except StateFormatError:
            raise
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise StateFormatError(f"the state is malformed: {error!r}") from error
        if not isinstance(restored, cls):
            raise StateFormatError(f"the state holds a {type(restored).__name__}, not a {cls.__name__}")
        return restored


CLASSES_BY_TAG: dict[str, type[Storable]] = {}
_CLASS_DESCRIPTIONS: dict[type, tuple[str, ClassSchema | None]] = {}


def get_tag(cls: type) -> str:
    """Return the name under which instances of ``cls`` are stored. It does not depend on the module."""
    return _BUILT_IN_PREFIX + cls.__name__ if _get_package(cls) in _BUILT_IN_PACKAGES else cls.__name__


def require_readable_version(version: int) -> None:
    """Raise ``NewerFormatError`` if format ``version`` is later than this release's."""
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format {version}, and this version of olos reads up to {FORMAT_VERSION}"
        )


def _get_package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _describe_class(cls: type) -> tuple[str, ClassSchema | None]:
    """Return and cache the tag of ``cls``, and its schema unless it is a user's class."""
    schema = _create_schema(cls) if _get_package(cls) in _BUILT_IN_PACKAGES else None
    return _CLASS_DESCRIPTIONS.setdefault(cls, (get_tag(cls), schema))


def _create_schema(cls: type) -> ClassSchema:
    field_types: dict[str, str] = {}
    for base in reversed(_get_stored_bases(cls)):
        declarations = load_declarations(_get_package(base))
        if base.__name__ not in declarations:
            raise StateFormatError(f"{base.__name__} is not in {_get_package(base)}/state_schema.toml")
        field_types |= declarations[base.__name__]
    return ClassSchema(cls.__name__, field_types, _get_built_in_names)


def _get_stored_bases(cls: type) -> list[type[Storable]]:
    """Return ``cls`` and its bases that derive from ``Storable``, in method resolution order."""
    return [base for base in cls.__mro__ if issubclass(base, Storable) and base is not Storable]


@cache
def _get_built_in_names(cls: type) -> set[str]:
    return {base.__name__ for base in cls.__mro__ if _get_package(base) in _BUILT_IN_PACKAGES}


def _upgrade_state(state: dict[str, Any]) -> Any:
    """Return ``state`` in the current format. Format 1 has no version key."""
    version = state.get(_VERSION_KEY, 1)
    if type(version) is not int or version < 1:
        raise StateFormatError(f"{_VERSION_KEY} must be a positive integer, not {version!r}")
    require_readable_version(version)
    if version == FORMAT_VERSION:
        return state
    packages = sorted({_get_package(cls) for cls in CLASSES_BY_TAG.values()} & set(_BUILT_IN_PACKAGES))
    tables = [import_module(f"{package}.state_migrations").MIGRATIONS for package in packages]
    steps = [[table[source] for table in tables] for source in range(version, FORMAT_VERSION)]
    return _encode_value(migrate_state(_decode_value(state, StoredObject), steps, _get_class_tags), True)


def _get_class_tags(tag: str) -> list[str]:
    cls = CLASSES_BY_TAG.get(tag)
    return [get_tag(base) for base in _get_stored_bases(cls)] if cls else []


def _encode_value(value: Any, binary: bool) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        # The memory order selects the BLAS kernel, which affects the last digit of later results.
        order: Any = "F" if value.flags.fnc else "C"
        data = value.tobytes(order) if binary else value.ravel(order).tolist()
        dtype, shape = value.dtype.str, list(value.shape)
        return {_TAG_KEY: "array", "dtype": dtype, "shape": shape, "order": order, "data": data}
    if isinstance(value, list):
        return _encode_items(value, binary)
    if isinstance(value, Storable):
        state = value.to_state(binary=binary)
        state.pop(_VERSION_KEY, None)
        return state
    if isinstance(value, tuple):
        return {_TAG_KEY: "tuple", "items": _encode_items(value, binary)}
    if isinstance(value, dict):
        return {_TAG_KEY: "dict", "items": [_encode_items(item, binary) for item in value.items()]}
    if isinstance(value, StoredObject):
        fields = {name: _encode_value(item, binary) for name, item in value.fields.items()}
        return {_TAG_KEY: value.tag, **fields}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    raise TypeError(f"{value!r} cannot be stored as plain data")


def _encode_items(items: Iterable[Any], binary: bool) -> list[Any]:
    return [item if type(item) in _PLAIN_TYPES else _encode_value(item, binary) for item in items]


def _decode_value(plain: Any, create_object: Callable[[str, Fields], Any]) -> Any:
    """Invert ``_encode_value``. ``create_object`` receives the tag and the decoded fields of each object."""
    if not isinstance(plain, dict):
        if not isinstance(plain, list):
            return plain
        return [item if type(item) in _PLAIN_TYPES else _decode_value(item, create_object) for item in plain]
    tag = plain[_TAG_KEY]
    if tag == "array":
        return _decode_array(plain["data"], plain["dtype"], plain["shape"], plain["order"])
    if tag == "tuple":
        return tuple(_decode_value(plain["items"], create_object))
    if tag == "dict":
        return dict(_decode_value(plain["items"], create_object))
    fields = plain.copy()
    del fields[_TAG_KEY]
    fields.pop(_VERSION_KEY, None)
    for name, value in fields.items():
        if type(value) not in _PLAIN_TYPES:
            fields[name] = _decode_value(value, create_object)
    return create_object(tag, fields)


def _decode_array(data: bytes | list[Any], dtype: str, shape: list[int], order: Any) -> np.ndarray:
    if not isinstance(data, bytes):
        return np.array(data, dtype).reshape(shape, order=order)
    # The copy into a bytearray makes the array writable.
    flat = np.frombuffer(bytearray(data), dtype)
    return flat if shape == [len(flat)] else flat.reshape(shape, order=order)


def _create_instance(tag: str, fields: Fields) -> Storable:
    cls = CLASSES_BY_TAG.get(tag)
    if cls is None:
        raise StateFormatError(f"the state holds an unknown class {tag!r}; import the module that defines it")
    _, schema = _CLASS_DESCRIPTIONS.get(cls) or _describe_class(cls)
    instance = object.__new__(cls)
    vars(instance).update(schema.validate_fields(fields) if schema else fields)
    if cls.transient:
        vars(instance).update(dict.fromkeys(cls.transient))
    return instance
