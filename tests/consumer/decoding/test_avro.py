import base64
import json
import math
import ssl
import subprocess
from decimal import Decimal

import pytest

from consumer.decoding import Decoder, RegistryUnavailableError
from consumer.errors import UsageError
from tests.support.inputs import RECORD, build_settings, decode_records, get_rejection_reasons, to_comparable
from tests.support.programs import require_program
from tests.support.registry import record_schema, running_registry

ROW_SCHEMA = record_schema("Row", arm="string", x=["null", "double"], y="double")


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with running_registry() as registry:
        yield registry


def create_avro_decoder(registry, envelope="none", **credentials):
    input_settings = {
        "format": "avro",
        "envelope": envelope,
        "registry": {"url": registry.url, **credentials},
    }
    return Decoder(build_settings(input=input_settings))


def test_avro_and_json_decode_identically(registry):
    records = [RECORD, RECORD | {"x": None}, RECORD | {"arm": "old"}, RECORD | {"x": math.nan}]
    (decoded,) = create_avro_decoder(registry).decode(list(map(registry.register(ROW_SCHEMA), records)))
    assert to_comparable(decoded) == to_comparable(decode_records(records))
    assert len(registry.requests) == 1


def test_each_message_is_decoded_with_its_writer_schema(registry):
    decimal_type = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    arms = {"type": "enum", "name": "Arm", "symbols": ["control", "new"]}
    old, new = (
        registry.register(ROW_SCHEMA),
        registry.register(record_schema("Later", y=decimal_type, arm=arms)),
    )
    (decoded,) = create_avro_decoder(registry).decode(
        [old(RECORD), new({"y": Decimal("12.34"), "arm": "control"})]
    )
    assert (decoded.rows.treatment.tolist(), decoded.rows.outcomes.tolist()) == ([1, 0], [[2], [12.34]])


def test_a_debezium_envelope_may_refer_to_another_schema(registry):
    registry.register(ROW_SCHEMA)
    change = registry.register(record_schema("Change", after=["null", "Row"], op="string"), ["Row"])
    messages = [change({"op": op, "after": RECORD}) for op in "cu"]
    (decoded,) = create_avro_decoder(registry, "debezium").decode([*messages, None])
    assert (decoded.index.tolist(), decoded.rejects) == ([0], [])


def test_invalid_bytes_are_rejected_with_their_reason(registry):
    valid = registry.register(ROW_SCHEMA)(RECORD)
    unknown = (99).to_bytes(5) + valid[5:]
    messages = [valid[:-2], valid + valid, b'{"arm": "new"}', unknown, unknown, None, b"", valid]
    (decoded,) = create_avro_decoder(registry).decode(messages)
    expected = ["malformed"] * 2 + ["wrong_format"] + ["unknown_schema"] * 2 + ["tombstone", "empty"]
    assert (get_rejection_reasons(decoded), decoded.index.tolist()) == (expected, [7])
    assert len(registry.requests) == 2


@pytest.mark.parametrize("failure", [500, 503, 408, 429, "drop"])
def test_an_outage_rejects_nothing_and_can_be_retried(registry, failure):
    messages = [registry.register(ROW_SCHEMA)(RECORD)]
    decoder = create_avro_decoder(registry, username="olos", password="s3cret")
    registry.failure = failure
    with pytest.raises(RegistryUnavailableError) as error_info:
        decoder.decode(messages)
    assert "s3cret" not in str(error_info.value)
    registry.failure = None
    assert to_comparable(decoder.decode(messages)[0]) == to_comparable(decode_records([RECORD]))
    assert registry.requests[-1]["Authorization"] == f"Basic {base64.b64encode(b'olos:s3cret').decode()}"


@pytest.mark.parametrize(
    ("status", "key"), [(401, "password"), (403, "permission"), (404, "url"), (301, "url"), (200, "url")]
)
def test_a_failure_that_affects_every_schema_is_fatal(registry, status, key):
    messages = [registry.register(ROW_SCHEMA)(RECORD)]
    registry.failure = status
    with pytest.raises(UsageError, match=key) as error_info:
        create_avro_decoder(registry, username="olos", password="s3cret").decode(messages)
    assert "s3cret" not in str(error_info.value)


def test_an_untrusted_certificate_is_fatal(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "*")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    openssl = require_program("openssl", "install OpenSSL 3, which creates the test certificate")
    command = [openssl, "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=registry"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with running_registry(context) as registry, pytest.raises(UsageError, match="ca_file"):
        create_avro_decoder(registry).decode([registry.register(ROW_SCHEMA)(RECORD)])


@pytest.mark.parametrize("status", [400, 410, 422])
def test_a_client_error_for_one_schema_rejects_its_messages(registry, status):
    messages = [registry.register(ROW_SCHEMA)(RECORD)]
    registry.failure = status
    (reject,) = create_avro_decoder(registry).decode(messages)[0].rejects
    assert reject[1:3] == ("unknown_schema", f"the registry answered HTTP status {status} for schema 1")


def test_a_negative_schema_id_is_rejected_without_a_request(registry):
    (decoded,) = create_avro_decoder(registry).decode([b"\0\xff\0\0\0data"])
    assert (get_rejection_reasons(decoded), registry.requests) == (["unknown_schema"], [])


@pytest.mark.parametrize(
    ("response", "reason", "detail"),
    [
        ({"text": "{"}, "unknown_schema", "schema 1 is not a valid Avro schema (Expecting"),
        ({"text": "7"}, "unknown_schema", "schema 1 is not a valid Avro schema"),
        ({"text": '{"type": "record", "name": "Row"}'}, "unknown_schema", "lacks the attribute 'fields'"),
        ({"text": json.dumps(record_schema("Row", y="Money"))}, "unknown_schema", "'Money' is not defined"),
        (
            {"references": ["Absent"]},
            "unknown_schema",
            "has no version 1 of subject 'Absent', which schema 1",
        ),
        ({"schemaType": "PROTOBUF"}, "wrong_format", "schema 1 is PROTOBUF, not Avro"),
    ],
)
def test_an_unusable_schema_rejects_only_its_messages(registry, response, reason, detail):
    invalid, valid = (
        registry.register(ROW_SCHEMA, **response),
        registry.register(ROW_SCHEMA | {"name": "Valid"}),
    )
    (decoded,) = create_avro_decoder(registry).decode([invalid(RECORD), valid(RECORD), invalid(RECORD)])
    assert (get_rejection_reasons(decoded), decoded.index.tolist()) == ([reason] * 2, [1])
    assert detail in decoded.rejects[0].detail


def build_enum(name, symbols, **attributes):
    return {"type": "enum", "name": name, "symbols": symbols} | attributes


@pytest.mark.parametrize(
    ("valid_type", "value", "field_attributes"),
    [
        ("string", "a", {"type": "string", "default": None}),
        ("string", "a", {"type": {"type": "string", "default": None}, "default": 7, "aliases": "old"}),
        ("int", 1, {"type": "int", "default": "0", "name": "odd name-1", "order": "any"}),
        (["null", "int"], 1, {"type": ["null", "int"], "default": "null"}),
        (
            {"type": "array", "items": "int"},
            [1],
            {"type": {"type": "array", "items": "int"}, "default": None},
        ),
        ("long", 1, {"type": {"type": {"type": "long"}}}),
        ("long", 1, {"type": {"type": "long", "logicalType": "custom"}}),
        ("long", 1, {"type": {"type": "long", "logicalType": "decimal"}}),
        ("string", "", {"type": {"type": "string", "logicalType": "uuid"}}),
        ("bytes", b"1", {"type": {"type": "bytes", "logicalType": "decimal", "scale": -1}}),
        (build_enum("E", ["a", "b"]), "b", {"type": build_enum("1-e", ["a b", "a b"], default="c")}),
        (["null", "int"], None, {"type": ["null", {"type": "Row"}]}),
    ],
)
def test_attributes_that_do_not_affect_the_encoding_are_ignored(
    registry, valid_type, value, field_attributes
):
    served = ROW_SCHEMA | {
        "namespace": "my-shop",
        "fields": [{"name": "extra"} | field_attributes, *ROW_SCHEMA["fields"]],
    }
    valid = ROW_SCHEMA | {"fields": [{"name": "extra", "type": valid_type}, *ROW_SCHEMA["fields"]]}
    encode = registry.register(valid, text=json.dumps(served))
    (decoded,) = create_avro_decoder(registry).decode([encode(RECORD | {"extra": value})])
    assert to_comparable(decoded) == to_comparable(decode_records([RECORD]))


@pytest.mark.parametrize(
    "attributes", [{"scale": 2}, {"scale": "2", "precision": "9"}, {"scale": 2, "precision": 1}]
)
def test_invalid_enum_symbols_and_decimal_attributes_keep_their_values(registry, attributes):
    served = record_schema(
        "Row",
        arm=build_enum("Arm", ["no-mail", "control", "new"]),
        y={"type": "bytes", "logicalType": "decimal"} | attributes,
    )
    encode = registry.register(record_schema("Row", arm="int", y="bytes"), text=json.dumps(served))
    (decoded,) = create_avro_decoder(registry).decode([encode({"arm": 2, "y": (1234).to_bytes(2)})])
    assert (decoded.rows.treatment.tolist(), decoded.rows.outcomes.tolist()) == ([1], [[12.34]])
