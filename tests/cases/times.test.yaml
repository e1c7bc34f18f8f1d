- name: a day's start in a zone goes to a local time and back
  sql: |
    CREATE STREAM s (ts TIMESTAMP);
    CREATE STREAM o AS
    WITH l AS (SELECT DATE_TRUNC('day', ts AT TIME ZONE 'Asia/Tokyo') AS midnight FROM s)
    SELECT midnight, midnight AT TIME ZONE 'Asia/Tokyo' AS start FROM l
  given: [{s: [{ts: "2031-01-15T18:30:00Z"}]}]
  expect: {o: [{midnight: "2031-01-16T00:00:00Z", start: "2031-01-15T15:00:00Z"}]}

- name: a local time that is written to a column is an instant there
  sql: |
    CREATE STREAM s (ts TIMESTAMP);
    CREATE STREAM m AS SELECT ts AT TIME ZONE 'Asia/Tokyo' AS ts FROM s;
    CREATE STREAM o AS SELECT HOUR(ts AT TIME ZONE 'Asia/Tokyo') AS h FROM m
  given: [{s: [{ts: "2031-01-15T01:00:00Z"}]}]
  expect: {o: [{h: 19}]}

- name: text is an instant if it has a zone, and otherwise a local time
  sql: |
    CREATE STREAM s (j JSON);
    CREATE STREAM o AS SELECT HOUR(TRY_CAST(j -> 't' AS TIMESTAMP) AT TIME ZONE 'Asia/Tokyo') AS h FROM s
  given: [{s: [{j: {t: "2031-01-15T10:00:00Z"}}, {j: {t: "2031-01-15 10:00 PST"}}, {j: {t: "2031-01-15 10:00"}}, {j: {t: x}}]}]
  expect: {o: [{h: 19}, {h: 3}, {h: 1}, {h: null}]}

- name: a time from text is refused where it can't be told which it is
  sql: |
    CREATE STREAM s (t VARCHAR);
    CREATE STREAM o AS SELECT at AT TIME ZONE 'Asia/Tokyo' AS v FROM (SELECT CAST(t AS TIMESTAMP) AS at FROM s)
  refused: CAST(… AS TIMESTAMPTZ)

- name: a cast then says which it is
  sql: |
    CREATE STREAM s (t VARCHAR);
    CREATE STREAM o AS
    SELECT HOUR(at::TIMESTAMPTZ AT TIME ZONE 'Asia/Tokyo') AS instant, HOUR(at::TIMESTAMP AT TIME ZONE 'Asia/Tokyo') AS wall
    FROM (SELECT CAST(t AS TIMESTAMP) AS at FROM s)
  given: [{s: [{t: "2031-01-15 10:00"}]}]
  expect: {o: [{instant: 19, wall: 1}]}

- name: CONVERT_TZ gives a local time, but to UTC an instant
  sql: |
    CREATE STREAM s (ts TIMESTAMP);
    CREATE STREAM o AS SELECT
      HOUR(CONVERT_TZ(ts, 'Asia/Tokyo', 'UTC') AT TIME ZONE 'America/Lima') AS lima,
      HOUR(CONVERT_TZ(ts, 'UTC', 'America/Lima') AT TIME ZONE 'America/Lima') AS back FROM s
  given: [{s: [{ts: "2031-01-15T20:00:00Z"}]}]
  expect: {o: [{lima: 6, back: 20}]}

- name: a local time stays one across a join
  sql: |
    CREATE STREAM l (k INT, ts TIMESTAMP);
    CREATE STREAM r (k INT, zone VARCHAR);
    CREATE STREAM o AS
    SELECT HOUR(wall AT TIME ZONE zone) AS h FROM (SELECT k, ts::TIMESTAMP AS wall FROM l) a JOIN r USING (k)
  given: [{l: [{k: 1, ts: "2031-01-15T10:00:00Z"}]}, {r: [{k: 1, zone: Asia/Tokyo}]}]
  expect: {o: [{h: 1}]}

- name: an instant and a local time of one value can be grouped and aggregated together
  sql: |
    CREATE TABLE t (ts TIMESTAMP);
    CREATE TABLE o AS SELECT
      HOUR(ts::TIMESTAMP AT TIME ZONE 'Asia/Tokyo') AS key,
      HOUR(MIN(ts) AT TIME ZONE 'Asia/Tokyo') AS instant, HOUR(MIN(ts::TIMESTAMP) AT TIME ZONE 'Asia/Tokyo') AS wall
    FROM t GROUP BY ts::TIMESTAMP
  given: [{t: [{ts: "2031-01-15T10:00:00Z"}]}]
  expect: {o: [{key: 1, instant: 19, wall: 1}]}

- name: a local time has no zone to write
  sql: |
    CREATE STREAM s (ts TIMESTAMP);
    CREATE STREAM o AS SELECT STRFTIME(ts AT TIME ZONE 'Europe/Paris', '%H:%M %z %Z') AS wall,
      STRFTIME(ts, '%H:%M %z %Z') AS instant FROM s
  given: [{s: [{ts: "2031-01-15T04:00:00Z"}]}]
  expect: {o: [{wall: "05:00 +00 ", instant: "04:00 +00 UTC"}]}

- name: a zone's abbreviation in text is a fixed offset, and a problem if it names several
  sql: |
    CREATE STREAM s (t VARCHAR);
    CREATE STREAM o AS SELECT HOUR(STRPTIME(t, '%a %b %d %H:%M %Z %Y')) AS h FROM s
  given:
    - s:
        - {t: Mon Jul 14 04:10 PDT 2031}
        - {t: Mon Jul 14 04:10 PST 2031}
        - {t: Mon Jul 14 04:10 cet 2031}
        - {t: Mon Jul 14 04:10 America/Port-au-Prince 2031}
        - {t: Mon Jul 14 04:10 BST 2031}
        - {t: Mon Jul 14 04:10 CTT 2031}
        - {t: Mon Jul 14 04:10 2031}
        - {}
  expect: {o: [{h: 11}, {h: 12}, {h: 3}, {h: 8}, {h: null}]}
  problems: 3

- name: TRY_STRPTIME gives NULL for an ambiguous zone, and an offset beside one settles it
  sql: |
    CREATE STREAM s (a VARCHAR, b VARCHAR);
    CREATE STREAM o AS SELECT HOUR(TRY_STRPTIME(a, '%H:%M%Z')) AS a, HOUR(STRPTIME(b, '%H:%M %z (%Z)')) AS b FROM s
  given: [{s: [{a: "04:10IST", b: "04:10 +0100 (BST)"}, {a: "04:10EDT"}]}]
  expect: {o: [{a: null, b: 3}, {a: 8, b: null}]}

- name: a zone from a record or a literal is read as one in text is
  sql: |
    CREATE STREAM s (ts TIMESTAMP, zone VARCHAR);
    CREATE STREAM o AS SELECT ts AT TIME ZONE zone AS own, ts AT TIME ZONE 'UTC-03:30' AS fixed FROM s
  given: [{s: [{ts: "2031-07-14T12:00:00Z", zone: PST}, {ts: "2031-07-14T12:00:00Z", zone: CST}]}]
  expect: {o: [{own: "2031-07-14T04:00:00Z", fixed: "2031-07-14T08:30:00Z"}]}
  problems: 1

- name: an ambiguous zone that is written out is refused
  sql: |
    CREATE STREAM s (ts TIMESTAMP);
    CREATE STREAM o AS SELECT ts AT TIME ZONE 'BST' AS v FROM s
  refused: BST names several time zones

- name: so is a literal that no column would read
  sql: |
    CREATE STREAM s (d DATE);
    CREATE STREAM o AS SELECT d FROM s WHERE d > '31-01-02'
  refused: isn't a valid DATE

- name: infinity is one value, whatever reads it
  sql: |
    CREATE STREAM s (ts TIMESTAMP, t VARCHAR);
    CREATE STREAM o AS SELECT ts = 'infinity' AND ts = t::TIMESTAMP AND ts = STRPTIME(t, '%Y') AS same FROM s
  given: [{s: [{ts: infinity, t: infinity}]}]
  expect: {o: [{same: true}]}
