"""Loads settings from a TOML file and environment variables."""

import os
import tomllib
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from consumer.config.base import ConfigSection
from consumer.config.error_messages import format_syntax_hint, format_validation_error
from consumer.config.kafka import KafkaSettings
from consumer.config.settings import Settings
from consumer.errors import UsageError


def load_settings(path: Path) -> Settings:
    """Return the settings in the file at ``path``, with the environment's overrides applied.

    Raise ``UsageError`` with a one-line message if the file is unreadable or invalid.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        return Settings.model_validate(
            reduce(_merge_tables, _read_environment_overrides(), tomllib.loads(text))
        )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}{format_syntax_hint(text, error)}") from None
    except ValidationError as error:
        raise UsageError(f"{path}: {format_validation_error(error)}") from None


class _KafkaOnlySettings(ConfigSection):
    kafka: KafkaSettings


def load_kafka_settings(group: str, overrides: dict[str, str]) -> KafkaSettings:
    """Return ``[kafka]`` without a file. The environment overrides ``group``; ``overrides`` come last."""
    document = reduce(
        _merge_tables, [*_read_environment_overrides(), {"kafka": overrides}], {"kafka": {"group": group}}
    )
    try:
        return _KafkaOnlySettings.model_validate({"kafka": document["kafka"]}).kafka
    except ValidationError as error:
        raise UsageError(format_validation_error(error)) from None


def _read_environment_overrides() -> Iterator[Any]:
    """Yield a nested table for each ``OLOS_SECTION__KEY`` variable.

    Values remain strings until validation, so a password of 1.50 does not become the number 1.5.
    """
    for name, text in os.environ.items():
        if name.startswith("OLOS_") and "__" in name:
            value: Any = text
            for key in reversed(name.removeprefix("OLOS_").lower().split("__")):
                value = {key: value}
            yield value


def _merge_tables(document: Any, overrides: Any) -> Any:
    if not (isinstance(document, dict) and isinstance(overrides, dict)):
        return overrides
    return document | {key: _merge_tables(document.get(key), value) for key, value in overrides.items()}
