"""Event time passes from one transform to the next, on a live worker."""

import pytest

from stream_service import WeirError
from tests.support.kafka import Kafka
from tests.support.waiting import status_of, until, until_status

pytestmark = pytest.mark.broker

SQL = """CREATE STREAM s (n INT, ts TIMESTAMP)
WITH (partitions = 3, time_column = 'ts', max_lateness = '{}', idle_timeout = '1 second');
CREATE STREAM kept AS SELECT * FROM s WHERE n > 0;
CREATE STREAM minutes AS SELECT window_start AS ts, SUM(n) AS n FROM TUMBLE(kept, ts, INTERVAL 1 MINUTE) GROUP BY ALL;
CREATE STREAM hours AS SELECT window_start, SUM(n) AS n FROM TUMBLE(minutes, ts, INTERVAL 1 HOUR) GROUP BY ALL"""


async def test_an_idle_source_closes_a_whole_chain_but_not_while_a_link_is_paused(idle, serve):
    kafka = Kafka(idle)
    await idle.deploy(sql=SQL.format("1 second"))
    await idle.deploy(sql=SQL.format("1 hour"))
    assert "max_lateness = '1 hour'" in (await idle.show("kept"))[0].sql
    await kafka.produce(
        "s", [{"n": n, "ts": f"2020-01-01 10:{minute}:00"} for n, minute in ((1, 30), (2, 10), (4, 59))]
    )
    await idle.pause("kept")
    await idle.deploy(sql="CREATE STREAM direct AS SELECT COUNT(*) AS n FROM s GROUP BY CAST(ts AS DATE)")
    await serve(idle.settings).ready()
    await until(lambda: kafka.rows("direct"), every=0.2)
    assert (await status_of(idle, "minutes"))["freed_by"] == "the time of the transform that writes kept"

    await idle.resume("kept")
    assert await until(lambda: kafka.rows("hours"), every=0.2) == [{"window_start": "2020-01-01T10:00:00Z", "n": 7}]
    assert [row["problems"] for row in (await idle.status()).transforms] == [0] * 4


async def test_an_order_that_no_longer_holds_is_not_relied_on(weir):
    await weir.deploy(sql=SQL.format("1 second"))
    with pytest.raises(WeirError, match="its time_column would change"):
        await weir.deploy(sql="CREATE STREAM kept AS SELECT n, ts - to_hours(n) AS ts FROM s", resume=True)
    await Kafka(weir).grow("s", 4)
    assert "fewer partitions" in (await until_status(weir, "minutes", lambda row: row["state"] == "stopped"))["reason"]
