"""Changes as Debezium writes them."""

import json

LEFT_OUT = "__debezium_unavailable_value"
POSITIONS = [
    lambda count: {"lsn": count, "ts_ms": 1000},
    lambda count: {"scn": str(count)},
    lambda count: {"file": f"binlog.{999_998 + count // 10:06}", "pos": 4 + count % 10},
    lambda count: {"ts_ms": count},
]


def change(op, source=None, **row):
    """Its Kafka key and value. The table's key is `id`, and a truncate has none."""
    value = {"before": row if op == "d" else None, "after": row if op in "cru" else None, "source": source, "op": op}
    return json.dumps({"id": row["id"]}).encode() if row else None, json.dumps(value).encode()


class Database:
    """A table that changes at random."""

    def __init__(self, random):
        self.rows, self._random, self._count = {}, random, 0
        self._position = random.choice(POSITIONS)

    def truncate(self):
        self.rows, self._count = {}, self._count + 1
        return change("t", self._position(self._count))

    def next_change(self):
        random, self._count = self._random, self._count + 1
        key, source = random.randrange(12), self._position(self._count)
        if random.random() < 0.06:
            return self.truncate()
        if key in self.rows and random.random() < 0.2:
            del self.rows[key]
            return change("d", source, id=key)
        old = self.rows.get(key)
        row = {"id": key, "n": random.randrange(6), "body": f"body {self._count}", "tags": [f"tag {self._count}"]}
        same = [name for name in ("body", "tags") if old and random.random() < 0.6]
        self.rows[key] = row | {name: old[name] for name in same}
        placeholders = {"body": LEFT_OUT, "tags": [LEFT_OUT]}
        return change("u" if old else "c", source, **row | {name: placeholders[name] for name in same})
