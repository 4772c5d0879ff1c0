"""Converts a stored state from one format version to the next, without creating any stored class."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from estimators.serialization.errors import StateFormatError

type Fields = dict[str, Any]


@dataclass(eq=False)
class StoredObject:
    """An object of an earlier format. ``fields`` holds plain values, arrays and other stored objects."""

    tag: str
    fields: Fields


@dataclass(frozen=True)
class Migration:
    """The differences between a source format and the next.

    A class is always named by its tag in the source format, and a field as ``"Tag.field"``. A rule for a
    class also applies to its subclasses, users' included. Rules apply in the order below, and to an object
    before the objects that it holds.

    Attributes:
        tags: The new tag of every class of the source format.
        functions: For a class, a function that edits its fields in place, by their source names.
        removed_fields: The fields that are deleted.
        renamed_fields: The new name of each renamed field.
        added_fields: The initial value of each added field, by its new name. A callable receives the fields
            by their source names, removed ones included, and returns the value.
    """

    tags: Mapping[str, str]
    functions: Mapping[str, Callable[[Fields], None]]
    removed_fields: Collection[str]
    renamed_fields: Mapping[str, str]
    added_fields: Mapping[str, Any]

    def convert_object(self, source: StoredObject, class_tags: Sequence[str]) -> StoredObject:
        """Apply the rules of ``class_tags``, the object's class and its bases, but not to nested objects."""
        for tag in class_tags:
            if tag in self.functions:
                self.functions[tag](source.fields)
        removed = _select_rules(dict.fromkeys(self.removed_fields), class_tags)
        renamed = _select_rules(self.renamed_fields, class_tags)
        items = [
            (renamed.get(name, name), value) for name, value in source.fields.items() if name not in removed
        ]
        items += [
            (name, initial(source.fields) if callable(initial) else initial)
            for name, initial in _select_rules(self.added_fields, class_tags).items()
        ]
        fields: Fields = {}
        for name, value in items:
            if name in fields:
                raise StateFormatError(
                    f"{source.tag}.{name} has the same name as a field that its base class now uses"
                )
            fields[name] = value
        return StoredObject(self.tags.get(source.tag, source.tag), fields)


def migrate_state(
    root: Any, steps: Sequence[Sequence[Migration]], get_class_tags: Callable[[str], Iterable[str]]
) -> Any:
    """Return ``root`` converted to the current format.

    Args:
        root: A value that holds stored objects of an earlier format.
        steps: For each format from that one on, the migrations of all packages.
        get_class_tags: Returns the current tags of a class and its bases, given its current tag.
    """
    for index, migrations in enumerate(steps):
        current_tags = {tag: tag for migration in migrations for tag in migration.tags}
        for migration in (migration for step in steps[index:] for migration in step):
            current_tags = {source: migration.tags.get(tag, tag) for source, tag in current_tags.items()}
        root = _convert_value(root, _merge_migrations(migrations), current_tags, get_class_tags)
    return root


def _merge_migrations(migrations: Sequence[Migration]) -> Migration:
    return Migration(
        tags={key: rule for part in migrations for key, rule in part.tags.items()},
        functions={key: rule for part in migrations for key, rule in part.functions.items()},
        removed_fields=[key for part in migrations for key in part.removed_fields],
        renamed_fields={key: rule for part in migrations for key, rule in part.renamed_fields.items()},
        added_fields={key: rule for part in migrations for key, rule in part.added_fields.items()},
    )


def _convert_value(
    root: Any,
    migration: Migration,
    current_tags: dict[str, str],
    get_class_tags: Callable[[str], Iterable[str]],
) -> Any:
    """Convert ``root`` by one format. ``current_tags`` maps each source tag to its tag today."""
    source_tags = {current: source for source, current in current_tags.items()}

    def convert(value: Any) -> Any:
        match value:
            case StoredObject(tag):
                bases = get_class_tags(current_tags.get(tag, tag))
                class_tags = dict.fromkeys(
                    [tag, *(source_tags[base] for base in bases if base in source_tags)]
                )
                converted = migration.convert_object(value, list(class_tags))
                return StoredObject(converted.tag, convert(converted.fields))
            case list():
                return [convert(item) for item in value]
            case tuple():
                return tuple(convert(item) for item in value)
            case dict():
                return {convert(key): convert(item) for key, item in value.items()}
        return value

    return convert(root)


def _select_rules[Rule](rules: Mapping[str, Rule], class_tags: Sequence[str]) -> dict[str, Rule]:
    """Return those of ``rules`` that concern one of ``class_tags``, by field name."""
    return {
        key.rpartition(".")[2]: rule for key, rule in rules.items() if key.rpartition(".")[0] in class_tags
    }
