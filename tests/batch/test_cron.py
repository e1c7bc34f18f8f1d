from datetime import UTC, datetime, timedelta

import pytest

from batch.schedule import read_schedule
from stream_service import WeirError


def times(text, start, hours):
    """What is due as a clock goes on, in steps of ten minutes."""
    schedule, first = read_schedule(text), datetime.fromisoformat(start).replace(tzinfo=UTC)
    due = {schedule.last_due(first + timedelta(minutes=10 * step)) for step in range(6 * hours)}
    return [f"{time:%d %H:%M}" for time in sorted(due) if time >= first]


# Paris puts its clocks forward at 01:00 UTC on 30 March 2031, and back at 01:00 UTC on 26 October.
@pytest.mark.parametrize(
    ("text", "start", "hours", "expected"),
    [
        ("0 2 * * *", "2031-03-29", 48, ["29 02:00", "30 02:00"]),
        ("30 2 * * * Europe/Paris", "2031-03-29", 72, ["29 01:30", "30 01:30", "31 00:30"]),
        ("30 2 * * * Europe/Paris", "2031-10-25", 72, ["25 00:30", "26 00:30", "27 01:30"]),
        ("*/30 * * * * Europe/Paris", "2031-10-26", 2, ["26 00:00", "26 00:30", "26 01:00", "26 01:30"]),
        ("0 * * * * Europe/Paris", "2031-03-30", 3, ["30 00:00", "30 01:00", "30 02:00"]),
        ("0 */6 * * * Europe/Paris", "2031-03-29T20:00", 12, ["29 23:00", "30 04:00"]),
        ("0 */6 * * * Europe/Paris", "2031-10-25T20:00", 12, ["25 22:00", "26 05:00"]),
        ("0 9 * * MON Asia/Kolkata", "2031-03-01", 168, ["03 03:30"]),
        # 3 March 2031 is a Monday.
        ("0 9-9 * * *", "2031-03-03", 48, ["03 09:00", "04 09:00"]),
        ("0 0 * * 1-1", "2031-03-01", 240, ["03 00:00", "10 00:00"]),
        ("59/15 0 * * *", "2031-03-03", 2, ["03 00:59"]),
        ("0 0 */2 * MON", "2031-03-01", 480, ["03 00:00", "17 00:00"]),
        ("0 23-1 ? * SAT-SUN", "2031-03-02", 48, ["02 00:00", "02 01:00", "02 23:00"]),
        ("0 0 * * L5", "2031-03-20", 240, ["28 00:00"]),
        ("0 0 30-L * *", "2031-03-29", 96, ["30 00:00", "31 00:00"]),
        ("0 0 * * MON-TUE#2", "2031-03-01", 336, ["10 00:00", "11 00:00"]),
    ],
)
def test_each_time_comes_once(text, start, hours, expected):
    assert times(text, start, hours) == expected


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("daily", "isn't a schedule"),
        ("61 * * * *", "isn't a schedule"),
        ("R * * * *", "isn't a schedule"),
        ("0 0 30 2 *", "never comes"),
        ("0 2 * * * Mars/Olympus", "no time zone"),
        ("0 0 2 * * *", "isn't a schedule"),
    ],
)
async def test_a_bad_one_is_refused(lake, text, word):
    with pytest.raises(WeirError, match=f"sql:2:19: .*{word}"):
        await lake.check(sql=f"CREATE TABLE a (n INT);\n-- weir.schedule: {text}\nCREATE TABLE b AS SELECT n FROM a")


async def test_one_below_its_statement_is_refused(lake):
    with pytest.raises(WeirError, match=r"sql:2:1: .*no effect here"):
        await lake.check(sql="CREATE TABLE a (n INT); CREATE TABLE b AS SELECT n FROM a;\n-- weir.schedule: on_change")
