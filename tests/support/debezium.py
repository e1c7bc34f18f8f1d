"""Changes as Debezium writes them."""

import json

LEFT_OUT = "__debezium_unavailable_value"


def change(op, source=None, **row):
    """Its Kafka key and value. The table's key is `id`, and a truncate has none."""
    value = {"before": row if op == "d" else None, "after": row if op in "cru" else None, "source": source, "op": op}
    return json.dumps({"id": row["id"]}).encode() if row else None, json.dumps(value).encode()
