"""Nexmark's auction site, on one topic: of every 50 events, 1 is a person, 3 are auctions and 46 are bids.

Their values come to about 200, 500 and 100 bytes, and JSON's names are on top of that.
"""

from dataclasses import replace

from benchmarks.workloads.windows import windowed
from benchmarks.workloads.workload import Source, Workload

_COLUMNS = """event_type INT,
person STRUCT(id BIGINT, name VARCHAR, email VARCHAR, card VARCHAR, city VARCHAR, state VARCHAR, ts TIMESTAMP,
  extra VARCHAR),
auction STRUCT(id BIGINT, item VARCHAR, description VARCHAR, initial_bid BIGINT, reserve BIGINT, ts TIMESTAMP,
  expires TIMESTAMP, seller BIGINT, category BIGINT, extra VARCHAR),
bid STRUCT(auction BIGINT, bidder BIGINT, price BIGINT, channel VARCHAR, url VARCHAR, ts TIMESTAMP, extra VARCHAR)"""

# An event names a recent person or auction. Half of the bids are for a hot auction, and prices are log-uniform.
_ROWS = """
SELECT n, kind,
  IF(kind = 0, (people, 'Bidder ' || a % 99991, noise[:9] || '@example.com', printf('%016d', a % 10000000000000000),
    ['Phoenix', 'Portland', 'Boise', 'Seattle', 'Bend', 'Fresno'][b % 6 + 1],
    ['AZ', 'OR', 'ID', 'WA', 'WY', 'CA'][b % 6 + 1], ts, repeat(noise, 4)), NULL),
  IF(kind = 1, (auctions, noise[:20], repeat(noise, 3), price, 2 * price, ts, ts + INTERVAL 1 HOUR,
    greatest(people - a % 1000, 0), 10 + b % 5, repeat(noise, 11)[:336]), NULL),
  IF(kind = 2, (IF(a % 2 = 0, auctions // 100 * 100, greatest(auctions - a // 2 % 100, 0)),
    greatest(people - b % 1000, 0), price,
    IF(c % 2 = 0, ['Apple', 'Google', 'Facebook', 'Baidu'][c // 2 % 4 + 1], 'channel-' || c % 10000),
    'https://a.example/' || noise[:3] || '/' || noise[4:6] || '/' || noise[7:9] || '/i?q=1'
      || IF(c % 2 = 1 AND b % 10 > 0, '&channel_id=' || c % 10000, ''), ts, noise[10:24]), NULL)
FROM (
  SELECT n, CASE WHEN n % 50 = 0 THEN 0 WHEN n % 50 < 4 THEN 1 ELSE 2 END AS kind, n // 50 AS people,
    n // 50 * 3 + least(n % 50, 3) - 1 AS auctions, md5(n::VARCHAR) AS noise,
    (hash(n) >> 1)::BIGINT AS a, (hash(a) >> 1)::BIGINT AS b, (hash(b) >> 1)::BIGINT AS c,
    round(100 * pow(10, c // 10000 % 6000 / 1000))::BIGINT AS price,
    TIMESTAMP '2030-01-01' + to_milliseconds(n * 347) AS ts
  FROM numbers)"""

VIEWS = """WITH
people AS (SELECT e.person.id AS id, e.person.name AS name, e.person.city AS city, e.person.state AS state
  FROM $events AS e WHERE event_type = 0),
auctions AS (SELECT e.auction.id AS id, e.auction.item AS item, e.auction.description AS description,
  e.auction.initial_bid AS initial_bid, e.auction.reserve AS reserve, e.auction.ts AS ts, e.auction.expires AS expires,
  e.auction.seller AS seller, e.auction.category AS category, e.auction.extra AS extra
  FROM $events AS e WHERE event_type = 1),
bids AS (SELECT e.bid.auction AS auction, e.bid.bidder AS bidder, e.bid.price AS price, e.bid.channel AS channel,
  e.bid.url AS url, e.bid.ts AS ts, e.bid.extra AS extra FROM $events AS e WHERE event_type = 2)
"""
_CHANNEL_ID = "REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2)"
_QUERIES = {
    0: "SELECT auction, bidder, price, ts, extra FROM bids",
    1: "SELECT auction, bidder, 0.908 * price AS price, ts, extra FROM bids",
    2: "SELECT auction, price FROM bids WHERE MOD(auction, 123) = 0",
    3: """SELECT p.name, p.city, p.state, a.id FROM auctions AS a JOIN people AS p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')""",
    14: """SELECT auction, bidder, 0.908 * price AS price,
          CASE WHEN HOUR(ts) BETWEEN 8 AND 18 THEN 'dayTime' WHEN HOUR(ts) <= 6 OR HOUR(ts) >= 20 THEN 'nightTime'
            ELSE 'otherTime' END AS time_of_day,
          ts, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
        FROM bids WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000""",
    20: """SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra, a.item, a.description, a.initial_bid,
          a.reserve, a.ts AS auction_ts, a.expires, a.seller, a.category, a.extra AS auction_extra
        FROM bids AS b JOIN auctions AS a ON b.auction = a.id WHERE a.category = 10""",
    21: f"""SELECT auction, bidder, price, channel,
          CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
            WHEN 'baidu' THEN '3' ELSE {_CHANNEL_ID} END AS channel_id
        FROM bids WHERE {_CHANNEL_ID} <> '' OR LOWER(channel) IN ('apple', 'google', 'facebook', 'baidu')""",
    22: """SELECT auction, bidder, price, channel,
          SPLIT_PART(url, '/', 4) AS dir1, SPLIT_PART(url, '/', 5) AS dir2, SPLIT_PART(url, '/', 6) AS dir3
        FROM bids""",
}
_BANDS = ("true", "price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000")
_DAY, _MINUTE = "STRFTIME(ts, '%Y-%m-%d')", "STRFTIME(ts, '%H:%M')"
_BID = "auction, bidder, price, channel, url, ts, extra"
_IN_TIME = "FROM auctions AS a, bids AS b WHERE a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires"


def _counts(**counted: str) -> str:
    """Each in all bids, and in three bands of prices."""
    return ", ".join(
        f"COUNT({what}){f' FILTER (WHERE {band})' * bool(number)} AS {name}_{number}"
        for name, what in counted.items()
        for number, band in enumerate(_BANDS)
    )


_STATISTICS = _counts(bids="*", bidders="DISTINCT bidder", auctions="DISTINCT auction")
# Each with its key. Flink's AVG of integers is an integer, and it breaks ties at random, so those are spelled out.
_UPDATING = {
    4: (
        "category",
        f"""SELECT category, AVG(CAST(highest AS DOUBLE)) AS average
        FROM (SELECT MAX(b.price) AS highest, a.category {_IN_TIME} GROUP BY a.id, a.category) GROUP BY category""",
    ),
    9: (
        "id",
        f"""SELECT id, item, description, initial_bid, reserve, ts, expires, seller, category, extra, auction, bidder,
          price, bid_ts, bid_extra
        FROM (SELECT a.*, b.auction, b.bidder, b.price, b.ts AS bid_ts, b.extra AS bid_extra,
          ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place {_IN_TIME}) WHERE place <= 1""",
    ),
    15: ("bid_day", f"SELECT {_DAY} AS bid_day, {_STATISTICS} FROM bids GROUP BY {_DAY}"),
    16: (
        "channel, bid_day",
        f"""SELECT channel, {_DAY} AS bid_day, MAX({_MINUTE}) AS last_minute, {_STATISTICS}
        FROM bids GROUP BY channel, {_DAY}""",
    ),
    17: (
        "auction, bid_day",
        f"""SELECT auction, {_DAY} AS bid_day, {_counts(bids="*")}, MIN(price) AS lowest, MAX(price) AS highest,
          AVG(CAST(price AS DOUBLE)) AS average, CAST(SUM(price) AS BIGINT) AS total
        FROM bids GROUP BY auction, {_DAY}""",
    ),
    18: (
        "auction, bidder",
        f"""SELECT {_BID}
        FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) AS place FROM bids)
        WHERE place <= 1""",
    ),
    19: (
        "auction, place",
        """SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, ts) AS place FROM bids)
        WHERE place <= 10""",
    ),
}
_EVENTS = Source("events", _COLUMNS, lambda: _ROWS)


def _in_flink(query: str) -> str:
    for part in (4, 5, 6):
        query = query.replace(f"SPLIT_PART(url, '/', {part})", f"SPLIT_INDEX(url, '/', {part - 1})")
    return query.replace(_DAY, "DATE_FORMAT(ts, 'yyyy-MM-dd')").replace(_MINUTE, "DATE_FORMAT(ts, 'HH:mm')")


def _workload(number: int, key: str | None, query: str) -> Workload:
    counts, in_flink = (1_000_000, 250_000) if key else (2_000_000, 500_000), VIEWS + _in_flink(query)
    return Workload(f"q{number}", _EVENTS, VIEWS + query, *counts, key, flink=in_flink, is_updating=bool(key))


# For these, 10,000 events come each second, and each has its time beside its parts.
_TIMED_ROWS = _ROWS.replace("'2030-01-01' + to_milliseconds(n * 347)", "'2020-01-01' + to_seconds(n // 10000)")
TIMED_EVENTS = Source(
    "events", f"ts TIMESTAMP, {_COLUMNS}", lambda: _TIMED_ROWS.replace("n, kind,", "n, ts, kind,"), time="ts"
)
TIMED_VIEWS = """WITH
people AS (SELECT e.person.id AS id, e.person.name AS name, {0} FROM $events AS e WHERE event_type = 0),
auctions AS (SELECT e.auction.seller AS seller, {0} FROM $events AS e WHERE event_type = 1),
bids AS (SELECT e.bid.auction AS auction, e.bid.bidder AS bidder, e.bid.price AS price, e.bid.extra AS extra, {0}
  FROM $events AS e WHERE event_type = 2)
"""
BIDS_BY_HOP = """SELECT auction, COUNT(*) AS num, window_start, window_end
    FROM HOP(bids, ts, INTERVAL 2 SECOND, INTERVAL 10 SECOND) GROUP BY auction, window_start, window_end"""
_WINDOWED = {
    # As a ranking, since Flink's join of the counts to their maximum would update its rows.
    5: f"""SELECT auction, num, window_end FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY num DESC, auction) AS place
          FROM ({BIDS_BY_HOP})) WHERE place <= 1""",
    7: """SELECT b.auction, b.price, b.bidder, b.ts, b.extra FROM bids AS b JOIN (
          SELECT MAX(price) AS highest, window_end FROM TUMBLE(bids, ts, INTERVAL 10 SECOND)
          GROUP BY window_start, window_end) AS m
        ON b.price = m.highest AND b.ts BETWEEN m.window_end - INTERVAL '10' SECOND AND m.window_end""",
    # Without a count, Weir would write these rows at once, and Flink only when their window closes.
    8: """SELECT p.id, p.name, p.window_start FROM (
          SELECT id, name, window_start, window_end, COUNT(*) AS n FROM TUMBLE(people, ts, INTERVAL 10 SECOND)
          GROUP BY id, name, window_start, window_end) AS p
        JOIN (SELECT seller, window_start, window_end, COUNT(*) AS n FROM TUMBLE(auctions, ts, INTERVAL 10 SECOND)
          GROUP BY seller, window_start, window_end) AS a
        ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end""",
    11: """SELECT bidder, COUNT(*) AS bid_count, window_start, window_end
        FROM SESSION(bids, ts, INTERVAL 10 SECOND, bidder) GROUP BY bidder, window_start, window_end""",
    # Its processing time is Kafka's timestamp here, so that the answer can be checked.
    12: """SELECT bidder, COUNT(*) AS bid_count, window_start, window_end
        FROM TUMBLE(bids, ts, INTERVAL 10 SECOND) GROUP BY bidder, window_start, window_end""",
}


def _windowed(number: int, query: str) -> Workload:
    time = "_timestamp" if number == 12 else "ts"
    own = windowed(
        f"q{number}", replace(TIMED_EVENTS, time=time), TIMED_VIEWS.format(f"{time} AS ts") + query, 2_000_000
    )
    duckdb = own.duckdb and own.duckdb.replace("_timestamp AS", "ts AS")
    return replace(own, duckdb=duckdb, flink=own.flink and own.flink.replace("_timestamp AS", "`_timestamp` AS"))


NEXMARK = [
    *(_workload(number, None, query) for number, query in _QUERIES.items()),
    *(_workload(number, key, query) for number, (key, query) in _UPDATING.items()),
    *(_windowed(number, query) for number, query in _WINDOWED.items()),
]
