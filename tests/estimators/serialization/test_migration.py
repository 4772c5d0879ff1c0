import pytest

from estimators.serialization.migration import Migration, StoredObject, migrate_state

# The current tags of each class and its bases.
CLASS_TAGS = {"olos.New": ["olos.New"], "Subclass": ["Subclass", "olos.New"], "Unrelated": ["Unrelated"]}


def create_migration(tags=None, **rules):
    empty = {"functions": {}, "removed_fields": [], "renamed_fields": {}, "added_fields": {}}
    return Migration(tags or {"Old": "olos.New"}, **(empty | rules))


def migrate_object(stored, *migrations):
    result = migrate_state(stored, [[migration] for migration in migrations], CLASS_TAGS.__getitem__)
    return result.tag, list(result.fields.items())


@pytest.mark.parametrize(("tag", "expected_tag"), [("Old", "olos.New"), ("Subclass", "Subclass")])
def test_rules_apply_to_a_class_and_its_subclasses(tag, expected_tag):
    migration = create_migration(
        functions={"Old": lambda fields: fields.update(a=fields["a"] * 10)},
        removed_fields=["Old.cache"],
        renamed_fields={"Old.a": "b", "Old.b": "a", "Old.only_after_start": "absent"},
        added_fields={"Old.constant": 0, "Old.derived": lambda fields: fields["a"] + fields["cache"]},
    )
    stored = StoredObject(tag, {"a": 1, "cache": 5, "b": 2, "other": 3})
    expected_fields = [("b", 10), ("a", 2), ("other", 3), ("constant", 0), ("derived", 15)]
    assert migrate_object(stored, migration) == (expected_tag, expected_fields)


def test_rules_reach_nested_objects_and_skip_unrelated_classes():
    stored = StoredObject("Unrelated", {"a": [{1: (StoredObject("Old", {"a": 1}),)}]})
    tag, [(name, value)] = migrate_object(stored, create_migration(renamed_fields={"Old.a": "b"}))
    assert (tag, name, vars(value[0][1][0])) == ("Unrelated", "a", {"tag": "olos.New", "fields": {"b": 1}})


@pytest.mark.parametrize("rules", [{"renamed_fields": {"Old.a": "b"}}, {"added_fields": {"Old.b": 0}}])
def test_field_of_a_subclass_is_never_overwritten(rules):
    with pytest.raises(ValueError, match=r"Subclass\.b has the same name"):
        migrate_object(StoredObject("Subclass", {"a": 1, "b": 2}), create_migration(**rules))


def test_migrations_of_several_formats_apply_in_order():
    first = create_migration({"Old": "olos.Middle"}, renamed_fields={"Old.a": "b"})
    second = create_migration({"olos.Middle": "olos.New"}, renamed_fields={"olos.Middle.b": "c"})
    assert migrate_object(StoredObject("Subclass", {"a": 1}), first, second) == ("Subclass", [("c", 1)])
