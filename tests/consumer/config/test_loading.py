from datetime import UTC, datetime

import pytest

from consumer.config import load_settings
from consumer.errors import UsageError

KEYS = {
    "name": '"café"',
    "treatment": '"arm"',
    "control": '"control"',
    "arms": '["new"]',
    "outcomes": '[{ field = "y", type = "binary" }]',
}


def format_toml(preamble="", **keys):
    lines = (f"{key} = {value}\n" for key, value in (KEYS | keys).items() if value is not None)
    return f"{preamble}\n[[experiments]]\n{''.join(lines)}"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "olos.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "olos.toml")

    return load_text


def test_a_byte_order_mark_and_crlf_are_ignored(load_text):
    assert load_text(format_toml().replace("\n", "\r\n"), "utf-8-sig") == load_text(format_toml())


def test_an_environment_variable_overrides_only_its_key(load_text, monkeypatch):
    monkeypatch.setenv("OLOS_KAFKA__GROUP", "from-environment")
    monkeypatch.setenv("OLOS_HTTP__PORT", "1234")
    monkeypatch.setenv("OLOS_SERVICE_HOST", "set by Kubernetes")
    settings = load_text(format_toml('[kafka]\ngroup = "from-file"\ninput_topic = "kept"'))
    assert (settings.kafka.group, settings.kafka.input_topic) == ("from-environment", "kept")
    assert settings.http.port == 1234


@pytest.mark.parametrize("password", ["1.50", "1e3", "null", '"quoted"', "[1]"])
def test_an_environment_value_is_not_parsed_as_json(load_text, monkeypatch, password):
    monkeypatch.setenv("OLOS_INPUT__REGISTRY__PASSWORD", password)
    settings = load_text(
        format_toml('[input]\nformat = "avro"\nregistry.url = "https://registry.example.com"')
    )
    assert settings.input.registry.password.get_secret_value() == password


def test_brokers_may_be_a_list(load_text):
    assert (
        load_text(format_toml('kafka.bootstrap_servers = ["a:1", "b:2"]')).kafka.bootstrap_servers
        == "a:1,b:2"
    )


def test_a_misspelt_variable_is_named(load_text, monkeypatch):
    monkeypatch.setenv("OLOS_KAFKA__GRUOP", "a")
    with pytest.raises(UsageError, match=r"gruop.*did you mean 'group'.*OLOS_KAFKA__GRUOP"):
        load_text(format_toml())


@pytest.mark.parametrize("start", ["2026-03-01", "2026-03-01T01:00:00+01:00", '"2026-03-01 00:00"'])
def test_start_defaults_to_utc(load_text, start):
    assert load_text(format_toml(start=start)).experiments[0].start == datetime(2026, 3, 1, tzinfo=UTC)


def test_an_unquoted_dotted_filter_is_a_path(load_text):
    assert load_text(format_toml(where="{ page.id = 7 }")).experiments[0].where == {"page.id": (7,)}


def test_rounded_allocation_probabilities_are_normalised(load_text):
    text = format_toml(arms='["a", "b"]', propensity="{ b = 0.33, control = 0.33, a = 0.33 }")
    assert load_text(text).experiments[0].allocation_probabilities == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            format_toml(treatment=None, treatmnt='"a"'),
            "experiments[0].treatmnt: unknown key; did you mean 'treatment'?",
        ),
        (format_toml("[kafak]"), "kafak: unknown key; did you mean 'kafka'?"),
        (
            format_toml(numeric='[{ field = "w", sise = 2 }]'),
            "numeric[0].sise: unknown key; did you mean 'size'?",
        ),
        (
            format_toml(outcomes='[{ field = "y", type = "bool" }]'),
            "type: should be 'binary' or 'continuous'",
        ),
        (format_toml(outcomes='["y"]'), "outcomes[0]: should be a table"),
        (format_toml(control="[1]"), "control: should be text, a number, true or false"),
        (format_toml(control="nan"), "control: should be a finite number"),
        (format_toml(arms="[[1]]"), "arms[0]: should be text, a number, true or false"),
        (format_toml(where="{ int = [[1]] }"), "where.int[0]: should be text, a number, true or false"),
        (
            format_toml(where="{ 'a.b.c.d.e.f.g.h.i' = 1 }"),
            "where.a.b.c.d.e.f.g.h.i: a field's path has at most 8",
        ),
        (format_toml(numeric='["a.b.c.d.e.f.g.h.i"]'), "numeric[0]: a field's path has at most 8 parts"),
        (format_toml(numeric="""['a"b']"""), "numeric[0]: a field's name cannot"),
        (format_toml(numeric='[""]'), "numeric[0]: should not be empty"),
        (format_toml(numeric="[7]"), "numeric[0]: should be text or a table"),
        (format_toml(numeric='[{ field = "w" }]'), "numeric[0].size: is missing"),
        (format_toml(propensity='"a.b.c.d.e.f.g.h.i"'), "propensity: a field's path has at most 8 parts"),
        (format_toml(propensity='""'), "propensity: should not be empty"),
        (format_toml(propensity='{ control = "half", new = 0.5 }'), "propensity.control: should be a number"),
        (
            format_toml(outcomes='[{ field = "y", type = "binary", missing = 2 }]'),
            'missing must be 0, 1 or "unknown"',
        ),
        (format_toml(outcomes='[{ field = "y", type = "binary", missing = "no" }]'), "a number or 'unknown'"),
        (format_toml(outcomes='[{ field = "y", type = "continuous", missing = inf }]'), "be a finite number"),
        (
            format_toml(outcomes='[{ field = "y", type = "continuous", missing = 1e40 }]'),
            "missing: should be less",
        ),
        (format_toml(arms='["Control"]'), "'control' appears more than once"),
        (
            format_toml(propensity="{ control = 0.5, nwe = 0.5 }"),
            "'nwe', which is not an arm; did you mean 'new'?",
        ),
        (format_toml(propensity="{ control = 0.5, new = 0.4 }"), "sum to 0.9"),
        (format_toml(propensity="{ control = 50, new = 50 }"), "propensity.control: should be less than 1"),
        (format_toml(propensity="{ control = 0.999, new = 1e-12 }"), "at least 1e-09"),
        (
            format_toml(outcomes='[{ field = "y", type = "binary", margin = 2 }]'),
            "2 percentage points as 0.02",
        ),
        (
            format_toml(outcomes='[{ field = "y", type = "binary", success = "a", failure = "A" }]'),
            "different",
        ),
        (
            format_toml(outcomes='[{ field = "y", type = "continuous", cap = -1e300 }]'),
            "cap: should be greater",
        ),
        (format_toml(propensity="0.5"), "propensity: expected a field name, or probabilities"),
        (format_toml(numeric='["y"]'), "cannot be a covariate"),
        (format_toml(where="{ y = 1 }"), "'y' is an outcome, so `where` cannot filter on it"),
        (
            format_toml(numeric='[{ field = "w", size = 5000 }, "x"]'),
            "5,001 covariates exceed the maximum of 5,000",
        ),
        (
            format_toml(numeric='[{ field = "w", size = 5000 }]', minibatch_size=201),
            "minibatch_size must be at most 200",
        ),
        (
            format_toml(segments=list("abcdefgh"), arms=list("stuvwxyz")),
            "2,056 estimates, and the maximum is 2,000",
        ),
        (format_toml(alpha="1e-17"), "alpha: should be greater"),
        (format_toml(segments=list("abcdefghi")), "has 9 entries, and the maximum is 8"),
        (format_toml(unit='"a.b.c.d.e.f.g.h.i"'), "at most 8 parts"),
        (format_toml(start='"today"'), 'start: expected "earliest" or a time'),
        (format_toml(treatment='"after.arm"'), 'set input.envelope = "debezium"'),
        (format_toml('[input]\nformat = "avro"'), "[input.registry]"),
        (format_toml() + format_toml(), "'café' appears more than once"),
        (format_toml().replace("[[experiments]]", "[experiments]"), "[[like.this]]"),
        (
            format_toml(name="spring"),
            'not valid TOML: Invalid value (at line 3, column 8); put text in "quotes"',
        ),
        (format_toml(name="“spring”"), "found a left double quotation mark"),
        (format_toml(name='\N{NO-BREAK SPACE}"spring"'), "found a no-break space"),
        (f"```toml\n{format_toml()}```", "delete the ``` lines"),
        (format_toml(r'kafka.client.ssl.ca.location = "C:\certs"'), "Windows path in 'single quotes'"),
        (format_toml(r'kafka.client.ssl.ca.location = "C:\Users\ca"'), "Windows path in 'single quotes'"),
        (format_toml() + 'name = "again"\n', "this key is set twice"),
        (format_toml(propensity="{ No Mail = 0.5 }"), '"quotes" around a key that has spaces'),
        (format_toml(arms='["a" "b"]'), "a comma or a ] is missing"),
        (
            format_toml('kafka.input_topic = "my visits"'),
            "input_topic: Kafka's names are 1 to 249 ASCII letters",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_invalid_configuration_gives_a_one_line_error(load_text, text, message):
    with pytest.raises(UsageError) as error_info:
        load_text(text)
    assert message in str(error_info.value)
    assert "\n" not in str(error_info.value)
    assert "experiments: should not be empty" not in str(error_info.value)


@pytest.mark.parametrize("keys", ['pasword = "s3cret"\nurl = ["s3cret"]', "password = s3cret"])
def test_error_messages_omit_secrets(load_text, keys):
    with pytest.raises(UsageError) as error_info:
        load_text(format_toml(f"[input.registry]\n{keys}"))
    assert "s3cret" not in str(error_info.value)
