"""Parses Avro writer schemas as leniently as registries accept them.

fastavro validates defaults, aliases, enum symbols and decimal attributes, although none of these affects
the binary encoding. Each schema is therefore reduced to its encoding before fastavro parses it.
"""

import json
import math
from typing import Any

import fastavro

_PRIMITIVE_TYPES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
_NAMED_TYPES = frozenset({"record", "error", "enum", "fixed"})
# More digits than a float has, so that an understated precision does not round the value.
_DECIMAL_PRECISION = 64


class AvroSchemaParser:
    """Parses one schema and the schemas that it references. Parse the references first."""

    def __init__(self) -> None:
        # Each named type gets a generated name, so that any declared name is valid.
        self._generated_names: dict[str, str] = {}
        self._type_count = 0
        self._enum_symbols: dict[str, list[str]] = {}
        self._named_schemas: dict[str, Any] = {}

    def parse(self, text: str) -> Any:
        """Return fastavro's form of the schema in ``text``. Raise ``ValueError`` if it is invalid."""
        try:
            schema = self._reduce(json.loads(text, strict=False), namespace="")
            parsed = fastavro.parse_schema(schema, self._named_schemas)
        except KeyError as error:
            raise ValueError(f"a type or field lacks the attribute {error}") from None
        except (TypeError, AttributeError, RecursionError, fastavro.schema.SchemaParseException) as error:
            raise ValueError(str(error)) from None
        for name, symbols in self._enum_symbols.items():
            self._named_schemas[name]["symbols"] = symbols
        return parsed

    def _reduce(self, schema: Any, namespace: str) -> Any:
        """Return ``schema`` with only the attributes that determine how its values are decoded."""
        if isinstance(schema, list):
            return [self._reduce(member, namespace) for member in schema]
        if isinstance(schema, str):
            return self._resolve_name(schema, namespace)
        match schema["type"]:
            case "array":
                return {"type": "array", "items": self._reduce(schema["items"], namespace)}
            case "map":
                return {"type": "map", "values": self._reduce(schema["values"], namespace)}
            case "bytes":
                return {"type": "bytes"} | _reduce_logical_type(schema, _DECIMAL_PRECISION)
            case "int" | "long":
                return {"type": schema["type"]} | _reduce_logical_type(schema, 0)
            case str(type_name) if type_name in _NAMED_TYPES:
                return self._reduce_named_type(schema, namespace)
            case inner_schema:
                return self._reduce(inner_schema, namespace)

    def _reduce_named_type(self, schema: dict[str, Any], namespace: str) -> dict[str, Any]:
        full_name = _qualify_name(schema["name"], schema.get("namespace", namespace))
        self._type_count += 1
        name = self._generated_names[full_name] = f"type{self._type_count}"
        if schema["type"] == "enum":
            self._enum_symbols[name] = list(schema["symbols"])
            return {"type": "enum", "name": name, "symbols": ["placeholder"]}
        if schema["type"] == "fixed":
            precision = int(math.log10(2) * (8 * schema["size"] - 1))
            fixed = {"type": "fixed", "name": name, "size": schema["size"]}
            return fixed | _reduce_logical_type(schema, precision)
        namespace = full_name.rpartition(".")[0]
        fields = [
            {"name": field["name"], "type": self._reduce(field["type"], namespace)}
            for field in schema["fields"]
        ]
        return {"type": "record", "name": name, "fields": fields}

    def _resolve_name(self, name: str, namespace: str) -> str:
        if name in _PRIMITIVE_TYPES:
            return name
        for full_name in (_qualify_name(name, namespace), name):
            if full_name in self._generated_names:
                return self._generated_names[full_name]
        raise ValueError(f"the type {name!r} is not defined")


def _qualify_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _reduce_logical_type(schema: dict[str, Any], precision: int) -> dict[str, Any]:
    """Return the logical type's attributes. ``precision`` is the most digits that a decimal can hold.

    The specification requires that an invalid logical type be ignored. fastavro ignores unknown ones.
    """
    logical_type, scale = schema.get("logicalType"), str(schema.get("scale", 0))
    if logical_type != "decimal":
        return {"logicalType": logical_type} if isinstance(logical_type, str) else {}
    if precision > 0 and scale.isdecimal() and int(scale) <= precision:
        return {"logicalType": "decimal", "precision": precision, "scale": int(scale)}
    return {}
