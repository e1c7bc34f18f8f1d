"""Kafka Connect's wrapper on the values and keys of a plain JSON stream."""

import json

import pytest

from tests.stream_service.operators.test_keys import copying, feed
from tests.support.running import exact, run

ID, CITY = {"field": "id", "type": "int32"}, {"field": "city", "type": "string"}
BORN = {"field": "born", "type": "int32", "name": "org.apache.kafka.connect.data.Date"}


def struct(*fields):
    return {"type": "struct", "fields": list(fields)}


def wrapped(schema, payload, **layout):
    return json.dumps({"schema": schema, "payload": payload}, **layout).encode()


def test_wrapped_records_give_their_rows_among_plain_ones():
    row, schema = {"id": 1, "city": "Turku", "born": 365}, struct(ID, CITY, BORN)
    records = [
        wrapped(schema, row, separators=(",", ":")),
        b'{"id":2}',
        wrapped(schema, row, indent=2, sort_keys=True),
        wrapped(None, {"id": 3}),
        wrapped(schema, None),
        wrapped({"type": "string"}, "text"),
    ]
    turku, nothing = row | {"born": "1971-01-01"}, {"city": None, "born": None}
    assert run("id INT, city VARCHAR, born DATE", "SELECT * FROM s", records) == (
        [turku, {"id": 2, **nothing}, turku, {"id": 3, **nothing}],
        {5: "not a JSON object"},
    )


@pytest.mark.parametrize(
    ("columns", "record", "row"),
    [
        ("payload STRUCT(id INT)", wrapped(struct(ID), {"id": 1}), {"payload": {"id": 1}}),
        ("schema JSON, payload JSON", wrapped(struct(), {"id": 1}), {"schema": struct(), "payload": {"id": 1}}),
        ("id INT, payload JSON", wrapped(None, {"id": 1}), {"id": None, "payload": {"id": 1}}),
        ("id INT, payload JSON", wrapped(struct(CITY), {"city": "x"}), {"id": None, "payload": {"city": "x"}}),
        ("id INT", wrapped("v2", {"id": 1}), {"id": None}),
        ("id INT", b'{"schema":null,"payload":{"id":1},"id":2}', {"id": 2}),
        # An outbox table has a column named payload, and a connector wraps its rows too.
        (
            "id INT, payload VARCHAR",
            wrapped(struct(ID, {"field": "payload", "type": "string"}), {"id": 1, "payload": "x"}),
            {"id": 1, "payload": "x"},
        ),
    ],
)
def test_a_streams_own_schema_and_payload_stay_its_own(columns, record, row):
    assert run(columns, "SELECT * FROM s", [record]) == ([row], {})


@pytest.mark.parametrize(
    ("type_", "options", "key", "value", "spelling"),
    [
        ("INT", "", wrapped({"type": "int32"}, 7), 7, b"7"),
        ("INT", "", wrapped(struct(ID), {"id": 7}), 7, b"7"),
        ("VARCHAR", "", wrapped({"type": "string"}, "a"), "a", b"a"),
        ("DATE", "", wrapped(BORN, 1), "1970-01-02", b"1970-01-02"),
        ("VARCHAR", "WITH (key_format = 'json')", wrapped(struct(ID), {"id": "a"}), "a", b'{"id":"a"}'),
    ],
)
def test_a_wrapped_key_finds_its_row(type_, options, key, value, spelling):
    record = json.dumps({"id": value}).encode()
    records = (key, record), (key, None), (key, record), (key, wrapped(None, None))
    logs, reasons = feed(copying(f"id {type_}", "id", options), *records)
    assert [(k, v and exact(v)) for k, v in logs["o"]] == [(spelling, {"id": value}), (spelling, None)] * 2
    assert reasons == []


def test_a_text_key_may_itself_be_a_wrapped_object():
    key = wrapped(struct(ID), {"id": "a"})
    logs, reasons = feed(copying("id VARCHAR", "id"), (key, json.dumps({"id": key.decode()}).encode()), (key, None))
    assert ([(k, v is None) for k, v in logs["o"]], reasons) == ([(key, False), (key, True)], [])

    _, (reason,) = feed(copying("id VARCHAR", "id"), (key, b'{"id":"a"}'))
    assert "declare key_format = 'json'" in reason
