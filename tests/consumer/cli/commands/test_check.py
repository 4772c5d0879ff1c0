import json

import pytest

from tests.support.commands import (
    AB_TEST_CONFIG_PATH,
    VISITS_PATH,
    run_command,
    write_modified_config,
    write_visits_as_json_lines,
)


def test_check_prints_decoded_values_and_rejection_reasons(tmp_path):
    rows = ["1,phone,2,NA,One-Page ,yes,5", "2,phone,2,3,control,0,0", "3,phone,2,3,\x1b[2J,0,0"]
    (tmp_path / "data.csv").write_text("\n".join([VISITS_PATH.read_text().partition("\n")[0], *rows]))
    result = run_command("check", "-c", AB_TEST_CONFIG_PATH, tmp_path / "data.csv")
    assert result.exit_status == 0
    for example in ("'One-Page ' as one-page", "'yes' as 1", "50%   'NA' as missing"):
        assert example in result.stdout
    assert r"1 rejected as unknown_arm, the first because variant is '\x1b[2J'" in result.stderr


@pytest.mark.parametrize("name", ["check", "replay"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"past_orders"', '"past_order"', "no record has a field 'past_order'; did you mean 'past_orders'?"),
        ('"binary"', '"binary", success = "yes"', "has converted = 'yes'; there are '0', '1'"),
        ('"user_id"', '"userid"', "did you mean 'user_id'?"),
        ('"variant"', '"varient"', "accepts no rows"),
        ('unit = "user_id"', 'where = { device = "phnoe" }', "device = 'phnoe'; did you mean 'phone'?"),
        ("[kafka]", '[input]\nenvelope = "debezium"\n[kafka]', "no record has the envelope"),
    ],
)
def test_configuration_that_does_not_match_the_data_is_an_error(tmp_path, name, old, new, message):
    result = run_command(
        name, "-c", write_modified_config(tmp_path, old, new), write_visits_as_json_lines(tmp_path)
    )
    assert result.exit_status == 2
    assert message in result.stderr


@pytest.mark.parametrize("depth", [3_000, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deeply_nested_value_in_any_field_stops_no_command(tmp_path, depth, opening, closing):
    data = write_visits_as_json_lines(tmp_path)
    valid_lines = data.read_text().splitlines()[:500]
    record, nested_value = json.loads(valid_lines[0]), f"{opening * depth}1{closing * depth}"
    nested = [json.dumps(record | {field: "@"}).replace('"@"', nested_value) for field in [*record, "unused"]]
    data.write_text("\n".join([*nested, *valid_lines]))
    for arguments in (["init"], ["check", "-c", AB_TEST_CONFIG_PATH], ["replay", "-c", AB_TEST_CONFIG_PATH]):
        assert run_command(*arguments, data).exit_status == 0


@pytest.mark.parametrize("name", ["check", "replay"])
def test_misspelled_arm_is_an_error_with_a_suggestion(tmp_path, name):
    result = run_command(name, "-c", write_modified_config(tmp_path, "one-page", "one-pgae"), VISITS_PATH)
    assert result.exit_status == 2
    assert "no sampled record has variant = 'one-pgae'; did you mean 'one-page'?" in result.stderr


def test_envelope_is_detected(tmp_path):
    (tmp_path / "changes.jsonl").write_text(json.dumps({"op": "c", "after": {"variant": "control"}}))
    assert (
        'set input.envelope = "debezium"'
        in run_command("check", "-c", AB_TEST_CONFIG_PATH, tmp_path / "changes.jsonl").stderr
    )


@pytest.mark.parametrize("keys", ["success = 1", "success = 2, failure = 0"])
def test_success_that_occurs_or_has_a_failure_value_is_valid(tmp_path, keys):
    config = write_modified_config(tmp_path, '"binary"', f'"binary", {keys}')
    assert run_command("check", "-c", config, VISITS_PATH).exit_status == 0


def test_one_misspelled_filter_value_is_reported(tmp_path):
    config = write_modified_config(tmp_path, 'unit = "user_id"', 'where = { device = ["phone", "dekstop"] }')
    assert (
        "device = 'dekstop'; did you mean 'desktop'?"
        in run_command("check", "-c", config, VISITS_PATH).stderr
    )


@pytest.mark.parametrize("spelling", ["PHONE", "phone.", "\N{FULLWIDTH LATIN SMALL LETTER P}hone"])
def test_category_with_two_spellings_is_reported_once(tmp_path, spelling):
    (tmp_path / "data.csv").write_text(VISITS_PATH.read_text().replace("phone", spelling, 50), "utf-8")
    first, second = sorted([spelling, "phone"])
    warning = f"device has both {first!r} and {second!r}, which count as two categories"
    assert run_command("check", "-c", AB_TEST_CONFIG_PATH, tmp_path / "data.csv").stderr.count(warning) == 1


@pytest.mark.parametrize("name", ["check", "replay"])
@pytest.mark.parametrize(
    ("kept_key", "expect_warning"), [("", True), ("numeric", False), ("propensity", False)]
)
def test_experiment_without_covariates_or_propensity_gets_a_warning(tmp_path, name, kept_key, expect_warning):
    dropped_keys = tuple({"numeric", "categorical", "propensity"} - {kept_key})
    lines = [
        line for line in AB_TEST_CONFIG_PATH.read_text().splitlines() if not line.startswith(dropped_keys)
    ]
    (tmp_path / "olos.toml").write_text("\n".join(lines))
    assert (
        "only if treatment was random" in run_command(name, "-c", tmp_path / "olos.toml", VISITS_PATH).stderr
    ) == expect_warning


def test_healthy_sample_can_be_used():
    assert run_command("check", "-c", AB_TEST_CONFIG_PATH, VISITS_PATH).stderr.endswith(
        f"{AB_TEST_CONFIG_PATH} can be used\n"
    )


@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("rejects", lambda rows: [*rows, *["malformed"] * 500]),
        ("repeated_units", lambda rows: rows * 2),
        ("sample_ratio", lambda rows: [row for i, row in enumerate(rows) if i % 2 or "control" in row]),
        ("assignment", lambda rows: sorted(rows, key=lambda row: "control" in row)),
    ],
)
def test_check_reports_the_problems_that_replay_reports(tmp_path, kind, transform):
    header, *rows = VISITS_PATH.read_text().splitlines()
    (data := tmp_path / "data.csv").write_text("\n".join([header, *transform(rows)]))
    records = run_command("replay", "-c", AB_TEST_CONFIG_PATH, data, "--json").records
    problems = [problem for record in records for problem in record["problems"]]
    result = run_command("check", "-c", AB_TEST_CONFIG_PATH, data)
    assert kind in result.stderr.splitlines()[-1]
    assert result.stderr.endswith(f"have problems: {', '.join(sorted({p['kind'] for p in problems}))}\n")
    assert all(problem["message"] in result.stderr for problem in problems)
    assert (result.exit_status, "can be used" in result.stderr) == (0, False)


@pytest.mark.parametrize("name", ["check", "replay"])
@pytest.mark.parametrize("keys", ["", ", missing = 0"])
def test_misspelled_outcome_is_an_error_even_with_a_fill_value(tmp_path, name, keys):
    config = write_modified_config(tmp_path, 'field = "revenue"', f'field = "revenu"{keys}')
    result = run_command(name, "-c", config, write_visits_as_json_lines(tmp_path))
    assert (result.exit_status, "did you mean 'revenue'?" in result.stderr) == (2, True)
