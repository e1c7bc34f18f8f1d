- name: a day in a zone closes at its own midnight, also when the clocks go back
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM o AS SELECT CAST(ts AT TIME ZONE 'America/New_York' AS DATE) AS day, COUNT(*) AS n FROM s GROUP BY ALL
  given:
    - s: [{ts: 2021-11-07T04:00:00Z}, {ts: 2021-11-08T04:59:59Z}]
    - changes: {o: []}
    - advance: 1 second
    - changes: {o: [{day: 2021-11-07, n: 2}]}

- name: a local time that the clocks repeat stays open until it has come again
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM o AS SELECT DATE_TRUNC('minute', ts AT TIME ZONE 'America/New_York') AS t, COUNT(*) AS n FROM s GROUP BY ALL
  given:
    - s: [{ts: 2021-11-07T05:10:00Z}]
    - advance: 2021-11-07T05:59:00Z
    - s: [{ts: 2021-11-07T06:10:00Z}]
  expect: {o: [{t: 2021-11-07T01:10:00Z, n: 2}]}

- name: a month closes when it ends, and of two buckets the finer one counts
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM months AS SELECT DATE_TRUNC('month', ts) AS month, COUNT(*) AS n FROM s GROUP BY ALL;
    CREATE STREAM hours AS SELECT COUNT(*) AS n FROM s GROUP BY CAST(ts AS DATE), DATE_TRUNC('hour', ts)
  given:
    - s: [{ts: 2021-02-28T22:30:00Z}]
    - advance: 30 minutes
    - changes: {months: [], hours: [{n: 1}]}
    - advance: 1 hour
    - changes: {months: [{month: 2021-02-01T00:00:00Z, n: 1}]}

- name: with emit final, a keyed target waits too
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    -- weir.emit: final
    CREATE STREAM o (PRIMARY KEY (t)) AS SELECT window_end AS t, COUNT(*) AS n FROM HOP(s, ts, '1 minute', '2 minutes') GROUP BY 1
  given:
    - s: [{ts: 2021-01-01T10:00:30Z}]
    - changes: {o: []}
    - advance: 30 seconds
    - changes: {o: [{t: 2021-01-01T10:01:00Z, n: 1}]}
    - s: [{ts: 2021-01-01T10:01:00Z}]
    - advance: 1 minute
    - changes: {o: [{t: 2021-01-01T10:02:00Z, n: 2}]}

- name: emit final needs something that closes
  sql: |
    CREATE STREAM s (ts TIMESTAMP);
    -- weir.emit: final
    CREATE STREAM o AS SELECT window_start, COUNT(*) AS n FROM TUMBLE(s, ts, INTERVAL 1 MINUTE) GROUP BY 1
  refused: declares time_column

- name: without a time column, sessions are updating
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, ts TIMESTAMP);
    CREATE STREAM o AS SELECT window_start, COUNT(*) AS n FROM SESSION(s, ts, INTERVAL 1 MINUTE) GROUP BY 1
  given:
    - s: [{id: 1, ts: 2021-01-01T10:00:00Z}, {id: 2, ts: 2021-01-01T10:01:00Z}, {id: 3, ts: 2021-01-01T10:02:00Z}]
    - expect: {o: [{window_start: 2021-01-01T10:00:00Z, n: 3}]}
    - s: [{$delete: {id: 2}}]
  expect: {o: [{window_start: 2021-01-01T10:00:00Z, n: 1}, {window_start: 2021-01-01T10:02:00Z, n: 1}]}

- name: a keyed target follows sessions as they grow and join
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '1 hour');
    CREATE STREAM o (PRIMARY KEY (t)) AS SELECT window_start AS t, COUNT(*) AS n FROM SESSION(s, ts, INTERVAL 1 MINUTE) GROUP BY 1
  given:
    - s: [{ts: 2021-01-01T10:00:00Z}, {ts: 2021-01-01T10:02:00Z}]
    - changes: {o: [{t: 2021-01-01T10:00:00Z, n: 1}, {t: 2021-01-01T10:02:00Z, n: 1}]}
    - s: [{ts: 2021-01-01T10:01:00Z}]
    - changes: {o: [{t: 2021-01-01T10:00:00Z, n: 3}, {$delete: {t: 2021-01-01T10:02:00Z}}]}

- name: a record without a time can't wait for its window
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM o AS SELECT COUNT(*) AS n FROM TUMBLE(s, ts, INTERVAL 1 MINUTE) GROUP BY window_start
  given:
    - s: [{ts: null}, {ts: 1969-12-31T23:59:30Z}, {ts: 1970-01-01T00:00:00Z}]
  expect: {o: [{n: 1}, {n: 1}]}
  problems: 1

- name: Kafka's timestamp as the time
  sql: |
    CREATE STREAM s (n INT) WITH (time_column = '_timestamp', max_lateness = '1 second');
    CREATE STREAM o AS SELECT window_start, SUM(n) AS total FROM TUMBLE(s, _timestamp, INTERVAL 1 HOUR) GROUP BY ALL
  given:
    - advance: 2100-01-01T10:00:00Z
    - s: [{n: 1}, {n: 2}]
    - advance: 59 minutes
    - s: [{n: 4}]
    - changes: {o: []}
    - advance: 2 minutes
    - changes: {o: [{window_start: 2100-01-01T10:00:00Z, total: 7}]}

- name: a derived stream inherits its time, through a filter and through windows
  sql: |
    CREATE STREAM s (n INT, ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '10 seconds');
    CREATE STREAM kept AS SELECT n, ts AS made_at FROM s WHERE n > 0;
    CREATE STREAM minutes AS SELECT window_start AS t, SUM(n) AS n FROM TUMBLE(kept, made_at, INTERVAL 1 MINUTE) GROUP BY ALL;
    CREATE STREAM hours AS SELECT window_start, SUM(n) AS n FROM TUMBLE(minutes, t, INTERVAL 1 HOUR) GROUP BY ALL
  given:
    - s: [{n: 1, ts: 2021-01-01T10:59:05Z}, {n: 2, ts: 2021-01-01T10:58:58Z}, {n: 4, ts: 2021-01-01T11:00:30Z}]
    - changes:
        minutes: [{t: 2021-01-01T10:58:00Z, n: 2}, {t: 2021-01-01T10:59:00Z, n: 1}]
        hours: [{window_start: 2021-01-01T10:00:00Z, n: 3}]
    # The open minute isn't late for the hour once it comes.
    - advance: 20 seconds
    - s: [{n: 8, ts: 2021-01-01T11:00:55Z}]
    - advance: 1 hour
    - changes: {hours: [{window_start: 2021-01-01T11:00:00Z, n: 12}]}

- name: NOT EXISTS within a time is append-only
  sql: |
    CREATE STREAM a (id INT, ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM b (id INT, ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM o AS SELECT id FROM a
    WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.id = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR)
  given:
    - a: [{id: 1, ts: 2021-01-01T10:00:00Z}, {id: 2, ts: 2021-01-01T10:00:00Z}]
    - b: [{id: 1, ts: 2021-01-01T11:00:00Z}]
    - changes: {o: []}
    - b: [{id: 2, ts: 2021-01-01T11:00:01Z}]
    - changes: {o: [{id: 2}]}

- name: a session's key in quotes
  sql: CREATE STREAM s (k INT, ts TIMESTAMP); CREATE STREAM o AS SELECT * FROM SESSION(s, ts, INTERVAL 1 HOUR, 'k')
  refused: without quotes

- name: a keyed stream's changes
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, v INT);
    CREATE STREAM o AS SELECT id, v, _op, _before FROM CHANGES(s)
  given:
    - s: [{id: 1, v: 1}, {$delete: {id: 2}}, {id: 1, v: 2}, {id: 1, v: 2}, {$delete: {id: 1}}, {id: 1}]
  expect:
    o:
      - {id: 1, v: 1, _op: insert, _before: null}
      - {id: 1, v: 2, _op: update, _before: {id: 1, v: 1}}
      - {id: 1, v: 2, _op: update, _before: {id: 1, v: 2}}
      - {id: 1, v: 2, _op: delete, _before: {id: 1, v: 2}}
      - {id: 1, v: null, _op: insert, _before: null}

- name: a log has no CHANGES
  sql: CREATE STREAM s (id INT); CREATE STREAM o AS SELECT id FROM CHANGES(s)
  refused: with a key

- name: a window has no months
  sql: CREATE STREAM s (ts TIMESTAMP); CREATE STREAM o AS SELECT * FROM TUMBLE(s, ts, INTERVAL 1 MONTH)
  refused: DATE_TRUNC

- name: a slide and a size that are swapped
  sql: CREATE STREAM s (ts TIMESTAMP); CREATE STREAM o AS SELECT * FROM HOP(s, ts, INTERVAL 1 HOUR, INTERVAL 1 MINUTE)
  refused: HOP(rows, time, slide, size)

- name: too many windows for a row
  sql: CREATE STREAM s (ts TIMESTAMP); CREATE STREAM o AS SELECT * FROM HOP(s, ts, INTERVAL 1 SECOND, INTERVAL 1 DAY)
  refused: the limit

- name: a week's end is inherited, though it is days ahead of its records
  sql: |
    CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM w AS SELECT window_end AS t, COUNT(*) AS n FROM TUMBLE(s, ts, INTERVAL 7 DAY) GROUP BY ALL;
    CREATE STREAM o AS SELECT t, SUM(n) OVER (ORDER BY t) AS n FROM w
  given:
    - advance: 2100-01-01T00:00:00Z
    - s: [{ts: 2100-01-01T00:00:00Z}]
  expect: {o: [{t: 2100-01-07T00:00:00Z, n: 1}]}

- name: without a bound among the keys, no record is late for a hop
  sql: |
    CREATE STREAM s (k INT, ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM o AS SELECT k, COUNT(*) AS n FROM HOP(s, ts, '1 minute', '2 minutes') GROUP BY k
  given:
    - s: [{k: 1, ts: 2021-01-01T11:00:00Z}, {k: 1, ts: 2021-01-01T10:00:00Z}]
  expect: {o: [{k: 1, n: 4}]}

- name: an unmatched row's missing time is a group
  sql: |
    CREATE STREAM s (k INT, ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '0 seconds');
    CREATE STREAM o AS SELECT r.ts, COUNT(*) AS n FROM s l LEFT JOIN s r ON l.k + 1 = r.k AND l.ts = r.ts GROUP BY 1
  given:
    - s: [{k: 1, ts: 2021-01-01T10:00:00Z}, {k: 2, ts: 2021-01-01T10:00:00Z}]
  expect: {o: [{ts: 2021-01-01T10:00:00Z, n: 1}, {ts: null, n: 1}]}
