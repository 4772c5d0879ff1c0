"""The ``[input]`` table: the serialization of records in the input topic and in files."""

from typing import Literal, Self

from pydantic import SecretStr, field_validator, model_validator

from consumer.config.base import ConfigSection


class RegistrySettings(ConfigSection):
    """The Schema Registry that serves the schemas of Avro messages."""

    url: SecretStr  # The URL may contain a password.
    username: str | None = None
    password: SecretStr = SecretStr("")
    ca_file: str | None = None


class InputSettings(ConfigSection):
    format: Literal["json", "avro"] = "json"
    envelope: Literal["none", "connect", "debezium"] = "none"
    registry: RegistrySettings | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None

    @field_validator("encoding")
    @classmethod
    def check_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError('name an encoding such as "utf-8", "utf-16" or "windows-1252"') from None
        return encoding

    @model_validator(mode="after")
    def _check_registry(self) -> Self:
        if (self.format == "avro") != (self.registry is not None):
            raise ValueError('format = "avro" and [input.registry] require each other: set both or neither')
        return self
