import csv
import json
import random
import re

import pytest

from consumer.config import load_settings
from tests.support.commands import VISITS_PATH, run_command


@pytest.fixture
def draft_settings(tmp_path):
    def draft_settings(data, *options, enable_covariates=False):
        text = run_command("init", data, *options).stdout.replace("\nunchecked = true\n", "")
        (tmp_path / "olos.toml").write_text(
            re.sub(r"(?m)^  # ", "  ", text) if enable_covariates else text, "utf-8"
        )
        result = run_command("check", "-c", tmp_path / "olos.toml", data)
        assert "0 rejected" in result.stderr
        return load_settings(tmp_path / "olos.toml")

    return draft_settings


def test_init_infers_arms_and_types_and_enables_no_covariate(draft_settings):
    (experiment,) = draft_settings(VISITS_PATH).experiments
    assert (experiment.treatment, experiment.arm_names) == ("variant", ("control", "one-page"))
    outcomes = {outcome.field: outcome.type for outcome in experiment.outcomes}
    assert outcomes == {"converted": "binary", "revenue": "continuous"}
    assert experiment.covariate_names == ()


def test_uncommenting_a_covariate_enables_it(draft_settings):
    (experiment,) = draft_settings(VISITS_PATH, enable_covariates=True).experiments
    assert (experiment.numeric, experiment.categorical) == (("past_orders", "days_since_visit"), ("device",))


def test_sorted_spreadsheet_with_sparse_revenue_is_drafted(draft_settings, tmp_path):
    rows = [f"{'AB'[index >= 4000]};{'12,5' if index % 200 == 0 else 0}" for index in range(5000)]
    (tmp_path / "data.csv").write_text("\n".join(["Sales by group", "", "Gruppe;Umsatz", *rows]))
    (experiment,) = draft_settings(tmp_path / "data.csv").experiments
    assert (experiment.arm_names, experiment.outcomes[0].type) == (("A", "B"), "continuous")


def test_envelope_arrays_and_special_characters_are_drafted(draft_settings, tmp_path):
    arms = ["placebo", 'say "hi"\n\\ 😀', "Placebo"]
    rows = [
        {"rx": arm, "state": "ab"[index % 2], "o": {"w": [1, index], "c": arm}}
        for index, arm in enumerate(arms)
    ]
    (tmp_path / "data").write_text("\n".join(json.dumps({"op": "c", "after": row}) for row in rows))
    settings = draft_settings(tmp_path / "data", "--outcome", "state", enable_covariates=True)
    (experiment,) = settings.experiments
    assert (settings.input.envelope, experiment.arms) == ("debezium", (arms[1],))
    assert experiment.covariate_names == ("o.w[0]", "o.w[1]", "o.c")
    assert experiment.outcomes[0].success == "b"


def test_misspelled_option_gets_a_suggestion():
    assert "did you mean 'variant'?" in run_command("init", VISITS_PATH, "--treatment", "varaint").stderr


@pytest.mark.parametrize("name", ["check", "replay"])
def test_unchecked_draft_is_rejected(tmp_path, name):
    (tmp_path / "olos.toml").write_text(run_command("init", VISITS_PATH).stdout, "utf-8")
    result = run_command(name, "-c", tmp_path / "olos.toml", VISITS_PATH)
    assert (result.exit_status, result.stdout) == (2, "")
    assert "delete the line `unchecked = true`" in result.stderr


def test_row_of_words_is_not_taken_for_a_header_with_an_unnamed_column(draft_settings, tmp_path):
    (tmp_path / "data.csv").write_text(",arm,converted\nu1,control,yes\nu2,new,no\nu3,new,yes\nu4,control,no")
    assert draft_settings(tmp_path / "data.csv").experiments[0].treatment == "arm"


def test_undecodable_arm_is_an_error(tmp_path):
    (tmp_path / "data.csv").write_text("arm,y\ncontrôle,1\nnew,0\n", "windows-1252")
    result = run_command("init", tmp_path / "data.csv")
    assert (result.exit_status, result.stdout) == (2, "")
    assert "save the file as UTF-8" in result.stderr


@pytest.fixture
def write_table(tmp_path):
    def write_table(encoding="utf-8", **columns):
        """Write 200 rows. Each column is a function of the row index, or a sequence to sample from."""
        rng = random.Random(0)
        with (tmp_path / "data.csv").open("w", newline="", encoding=encoding) as file:
            writer = csv.writer(file)
            writer.writerow(columns)
            for row in range(200):
                writer.writerow(
                    column(row) if callable(column) else rng.choice(column) for column in columns.values()
                )
        return tmp_path / "data.csv"

    return write_table


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["A", "A", "B", "Control group"], ("Control group", "A", "B")),
        (["gate_30"] * 19 + ["gate_40"] * 21, ("gate_30", "gate_40")),
        (["variant_b", "variant_b", "variant_a"], ("variant_a", "variant_b")),
        (["none", "coupon", "coupon"], ("none", "coupon")),
        (["Control", "Control", "control ", "New"], ("Control", "New")),
        ([True, True, False], ("false", "true")),
    ],
)
def test_control_is_inferred_from_its_name_and_not_its_size(draft_settings, write_table, values, names):
    assert draft_settings(write_table(version=values, y=[0, 1])).experiments[0].arm_names == names


def test_pretreatment_fields_are_neither_treatment_nor_outcome(draft_settings, write_table):
    data = write_table(
        prior_treatment=[0, 1], group="ab", past_revenue=[1, 2.5], status=["alive", "alive", "died"]
    )
    (experiment,) = draft_settings(data).experiments
    (outcome,) = experiment.outcomes
    assert (experiment.treatment, outcome.field) == ("group", "status")
    assert (outcome.success, outcome.failure, outcome.better) == ("died", "alive", "lower")


def test_unusable_covariates_are_excluded_with_the_reason(draft_settings, write_table):
    data = write_table(
        distinct_id="u{}".format,
        email="u{}@example.com".format,
        day=["1/2/2026", "1/3/2026"],
        ts=lambda row: 1767225600 + row,
        variant=lambda row: "ab"[row % 2],
        page=lambda row: ["old", "new"][row % 2],
        zip=[10115, 80331, 50667],
        store_id=[1, 2, 3],
        age=range(20, 80),
        spend=["$0.00", "$1,250.50", "$3.10"],
    )
    (experiment,) = draft_settings(data, enable_covariates=True).experiments
    assert (experiment.unit, experiment.outcomes[0].type) == ("distinct_id", "continuous")
    assert (experiment.numeric, experiment.categorical) == (("age",), ("zip", "store_id"))
    assert re.findall(r"# Left out: (.*)", run_command("init", data).stdout) == [
        '"email" differs in every record.',
        '"day" is a date or a time.',
        '"ts" is a date or a time.',
        '"page" determines the treatment.',
    ]


def test_small_arm_does_not_exclude_independent_covariates(draft_settings, write_table):
    data = write_table(arm=lambda row: "new" if row < 3 else "control", os=["ios", "android"], y=[0, 1])
    assert draft_settings(data, enable_covariates=True).experiments[0].categorical == ("os",)


def test_inference_without_evidence_gets_a_comment(write_table):
    data = write_table(db=[0, 1], e401=[0, 1], assets=range(100))
    assert run_command("init", data).stdout.count("# No name") == 2
    assert "# No name" not in run_command("init", data, "--treatment", "E401", "--outcome", "assets").stdout


def test_second_likely_treatment_is_offered(write_table):
    data = write_table(rx="NY", rx_heparin="NLH", ward="ABCDE", y=[0, 1])
    assert '# It could also be "rx_heparin".' in run_command("init", data).stdout


def test_encoding_is_read_and_kept_in_the_draft(draft_settings, write_table):
    settings = draft_settings(write_table("utf-16", arm=["placebo", "thé"], y=[0, 1]), "--encoding", "utf-16")
    assert (settings.input.encoding, settings.experiments[0].arms) == ("utf-16", ("thé",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--outcome", "share"], "an outcome is a number or one of a few words, and 'share' has \"0%\""),
        (["--outcome", "arm", "--treatment", "arm"], "cannot be both"),
        (["--encoding", "ansi-ish"], "--encoding: name an encoding"),
    ],
)
def test_invalid_option_is_an_error(write_table, options, message):
    result = run_command("init", write_table(arm="ab", y=[0, 1], share="{}%".format), *options)
    assert (result.exit_status, result.stdout) == (2, "")
    assert message in result.stderr


def test_draft_has_its_own_group_and_the_topic_that_was_named(draft_settings, write_table, tmp_path):
    data = write_table(arm="ab", y=[0, 1]).rename(tmp_path / "spring sale.csv")
    kafka = draft_settings(data, "--topic", "sales", "--brokers", "a:1").kafka
    assert (kafka.group, kafka.input_topic, kafka.bootstrap_servers) == ("olos-spring-sale", "sales", "a:1")


def test_table_with_no_header_is_not_drafted(tmp_path):
    (tmp_path / "data.csv").write_text(VISITS_PATH.read_text().partition("\n")[2])
    result = run_command("init", tmp_path / "data.csv")
    assert (result.exit_status, result.stdout) == (2, "")
    assert "the first row looks like data" in result.stderr


def test_header_may_hold_numbers_and_a_value(draft_settings, write_table):
    data = write_table(treatment=["treatment", "control"], y=[0, 1], **{"0": [0, 1], "1": [0, 1]})
    assert draft_settings(data).experiments[0].treatment == "treatment"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("arm y age  ", "{arm} {y} {age}"),
        ("arm y age", " {arm}  {y} {age} "),
        ("arm,y,age,,", "{arm},{y},{age}"),
        ('"arm" "y" "age"', '"{index}" "{arm}" {y} {age}'),
        ("arm\ty\tage", "r{index}\t{arm}\t{y}\t{age}"),
        ("arm,y,age\n0,1.5,20\narm,age,y", "{arm},{age},{y}"),
        ("arm,y,age", '{arm}," $({y:,.2f})",{age}\n{arm}, $-   ,{age}'),
    ],
)
def test_init_drafts_the_layouts_that_replay_reads(draft_settings, tmp_path, header, row):
    rows = [row.format(index=index, arm=index % 2, y=index * 25.5, age=20 + index % 7) for index in range(99)]
    (tmp_path / "data").write_text("\n".join([header, *rows]))
    (experiment,) = draft_settings(tmp_path / "data", enable_covariates=True).experiments
    assert (experiment.treatment, experiment.numeric) == ("arm", ("age",))
    assert [(outcome.field, outcome.type) for outcome in experiment.outcomes] == [("y", "continuous")]


@pytest.mark.parametrize("blank", ["", "NULL", "."])
def test_mostly_blank_outcome_gets_a_comment_that_offers_missing(draft_settings, write_table, blank):
    data = write_table(arm="ab", revenue=lambda row: blank if row % 10 else row, clicks=[0, 1, 2])
    text = run_command("init", data).stdout
    assert re.findall(r'"(\w+)" is blank in (\d+)%.*\n.*`missing = 0`', text) == [("revenue", "90")]
    assert [outcome.missing for outcome in draft_settings(data).experiments[0].outcomes] == [None, None]
