import dataclasses
import importlib
import pkgutil
import re

import numpy as np
import pytest

from estimators import SGD, Mean, OneStep, Storable, Tree
from estimators.serialization.errors import NewerFormatError, StateFormatError
from estimators.serialization.schema import ClassSchema, load_declarations
from estimators.serialization.storable import CLASSES_BY_TAG, FORMAT_VERSION
from tests.fixtures.state import workload
from tests.fixtures.state.loading import CLASS_NAMES, find_objects

PACKAGES = ("estimators", "consumer")


def import_stored_classes(package):
    """Return the ``Storable`` subclasses of ``package``, by name."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
    return {cls.__name__: cls for cls in CLASSES_BY_TAG.values() if cls.__module__.startswith(f"{package}.")}


@pytest.mark.parametrize("package", PACKAGES)
def test_schema_declares_exactly_the_stored_classes(package):
    classes, declarations = import_stored_classes(package), load_declarations(package)
    assert classes.keys() == declarations.keys()
    for name, cls in classes.items():
        if dataclasses.is_dataclass(cls):
            declared = [field for base in cls.__mro__[::-1] for field in declarations.get(base.__name__, ())]
            assert declared == [field.name for field in dataclasses.fields(cls)], name


def test_type_expressions_name_only_stored_classes():
    known = {"AfterStart", "Any", "None", "Storable"}.union(*map(import_stored_classes, PACKAGES))
    for package in PACKAGES:
        for fields in load_declarations(package).values():
            assert set(re.findall(r"\b[A-Z]\w*", " ".join(fields.values()))) <= known


def test_migration_rules_name_only_classes_of_format_1():
    migrations = [importlib.import_module(f"{name}.state_migrations").MIGRATIONS[1] for name in PACKAGES]
    tags = {tag for migration in migrations for tag in migration.tags}
    assert tags == {*CLASS_NAMES, "Learner", "Statistic", "Weight", "WeightedStatistic"}
    for migration in migrations:
        rules = [*migration.functions, *migration.removed_fields, *migration.renamed_fields]
        assert {rule.partition(".")[0] for rule in [*rules, *migration.added_fields]} <= tags


@pytest.mark.parametrize(
    ("expression", "valid", "invalid"),
    [
        ("int", np.int32(3), 3.0),
        ("float", 3, "3"),
        ("bool", np.True_, 1),
        ("str | None", None, b"text"),
        ("array[float, 2]", np.zeros((0, 3), np.float32), np.zeros(3)),
        ("array[int, 1]", np.zeros(2, np.uint64), np.zeros(2)),
        ("list[int]", [1, 2], [1, None]),
        ("list[int]", [], ()),
        ("tuple[int, ...]", (1, 2, 3), (1, "2")),
        ("tuple[int, str]", (1, "2"), (1, "2", 3)),
        ("dict[int, str]", {1: "a"}, {"1": "a"}),
        ("dict[int, str]", {}, {1: 1}),
    ],
)
def test_type_expression_accepts_only_its_values(expression, valid, invalid):
    schema = ClassSchema("Example", {"value": expression}, lambda _: ())
    assert schema.validate_fields({"value": valid})["value"] is valid
    with pytest.raises(StateFormatError, match=re.escape(f"Example.value must be {expression}, not ")):
        schema.validate_fields({"value": invalid})


def test_every_missing_extra_or_mistyped_field_is_named():
    estimator = workload.update_object(OneStep("continuous", outcome_learner=Tree(4)), 0, 3300)
    checked = set()
    for stored in find_objects(estimator.to_state(binary=True)):
        class_name = stored["$"].removeprefix("olos.")
        if class_name in checked:
            continue
        checked.add(class_name)
        state = stored | {"$version": FORMAT_VERSION}
        with pytest.raises(ValueError, match=rf"{class_name}\.extra is not in the schema"):
            Storable.from_state(state | {"extra": 1})
        for name in stored.keys() - {"$", "$version"}:
            with pytest.raises(ValueError, match=rf"{class_name}\.{name} is missing"):
                Storable.from_state({key: value for key, value in state.items() if key != name})
            with pytest.raises(ValueError, match=rf"{class_name}\.{name} must be"):
                Storable.from_state(state | {name: b"bytes"})
    assert len(checked) >= 15


def test_nested_object_of_another_class_is_refused():
    with pytest.raises(ValueError, match=r"Mean\.weight must be Weight, not Mean"):
        Mean.from_state(Mean().to_state() | {"weight": Mean().to_state()})


def test_object_that_could_not_be_loaded_is_not_written():
    statistic = Mean()
    statistic.n = "3"
    with pytest.raises(ValueError, match=r"Mean\.n must be int"):
        statistic.to_state()


def test_attribute_order_does_not_depend_on_the_stored_order():
    estimator = workload.update_object(OneStep("continuous"), 0, 50)
    state = estimator.to_state()
    for stored in list(find_objects(state)):
        items = sorted(stored.items())
        stored.clear()
        stored.update(items)
    restored = workload.update_object(OneStep.from_state(state), 50, 400)
    assert restored.to_state() == workload.update_object(estimator, 50, 400).to_state()


def test_only_the_outermost_object_holds_the_version():
    state = SGD().to_state()
    assert [stored.get("$version") for stored in find_objects(state)] == [FORMAT_VERSION, None, None]


def test_later_format_is_refused():
    with pytest.raises(NewerFormatError, match=f"format {FORMAT_VERSION + 1}"):
        Mean.from_state(Mean().to_state() | {"$version": FORMAT_VERSION + 1})


@pytest.mark.parametrize(
    "state",
    [
        None,
        [],
        {},
        {"$": "olos.Mean", "$version": "2"},
        {"$": "Unknown"},
        {"$": "olos.Unknown", "$version": 2},
        {"$": "Mean", "weight": {"$": "array"}},
        {"$": "Mean", "n": {"$": "array", "dtype": "<f8", "shape": [1], "order": "C", "data": bytes(16)}},
        {"$": "Mean", "weight": {"$": "dict", "items": [1]}},
    ],
)
def test_malformed_state_raises_value_error(state):
    with pytest.raises(StateFormatError):
        Mean.from_state(state)


def test_user_class_may_have_the_name_of_a_built_in_class():
    user_class = type("Mean", (Storable,), {"__module__": __name__})
    instance = user_class()
    instance.inner = Mean().update(4)
    restored = Storable.from_state(instance.to_state())
    assert (type(restored), type(restored.inner), restored.inner.value) == (user_class, Mean, 4)
