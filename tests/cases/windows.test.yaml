- name: an unmatched row is written when its window closes, and no sooner
  files: calls.sql
  sql: &answered |
    CREATE STREAM o AS SELECT c.id, a.id AS answer FROM calls c LEFT JOIN answers a
      ON c.id = a.id AND a.at BETWEEN c.ts AND c.ts + INTERVAL 10 MINUTE
  given:
    - calls: [{id: 1, ts: 2021-01-01T00:00:00Z}, {id: 2, ts: 2021-01-01T00:00:00Z}]
    - answers: [{id: 9, at: 2021-01-01T00:11:00Z}]
    - changes: {o: []}
    - answers: [{id: 1, at: 2021-01-01T00:10:00Z}]
    - changes: {o: [{id: 1, answer: 1}]}
    - answers: [{id: 2, at: 2021-01-01T00:11:00.000001Z}]
    - changes: {o: [{id: 2}]}

- name: a window waits for the slower stream, until time is advanced
  files: calls.sql
  sql: *answered
  given:
    - calls: [{id: 1, ts: 2021-01-01T00:00:00Z}, {id: 2, ts: 2021-01-02T00:00:00Z}]
    - expect: {o: []}
    - advance: 1 minute
    - expect: {o: [{id: 1}]}
  expect: {o: [{id: 1}, {id: 2}]}

- name: a late record is a problem, and so is one far ahead, which makes no other late
  files: calls.sql
  sql: *answered
  given:
    - calls:
        - {id: 1, ts: 2021-01-01T00:05:00Z}
        - {id: 2, ts: 9000-01-01T00:00:00Z}
        - {id: 3, ts: 2021-01-01T00:04:00Z}
        - {id: 4, ts: 2021-01-01T00:03:59Z}
        - {id: 5}
  expect: {o: [{id: 1}, {id: 3}, {id: 5}]}
  problems: 2

- name: a month's window is as long as its month, in brackets too
  files: calls.sql
  sql: |
    CREATE STREAM o AS SELECT c.id, a.id AS answer FROM calls c LEFT JOIN answers a
      ON c.id = a.id AND (a.at >= c.ts AND a.at <= c.ts + INTERVAL 1 MONTH)
  given:
    - calls: [{id: 1, ts: 2021-01-01}, {id: 2, ts: 2021-02-01}]
    - answers: [{id: 9, at: 2021-01-31T23:00:00Z}]
    - answers: [{id: 1, at: 2021-02-01}, {id: 2, at: 2021-03-02}]
  expect: {o: [{id: 1, answer: 1}, {id: 2}]}

- name: a bound on one end is no window
  files: calls.sql
  sql: CREATE STREAM o AS SELECT c.id FROM calls c LEFT JOIN answers a ON c.id = a.id AND a.at >= c.ts
  refused: o needs a key

- name: a bound on another column is no window
  files: calls.sql
  sql: |
    CREATE STREAM o AS SELECT c.id FROM calls c LEFT JOIN answers a
      ON c.id = a.id AND a.other BETWEEN c.ts AND c.ts + INTERVAL 1 HOUR
  refused: o needs a key

- name: a bound on a time that a column shifts is no window
  files: calls.sql
  sql: |
    CREATE STREAM o AS SELECT c.id FROM (SELECT id, ts - INTERVAL (id) DAY AS ts FROM calls) c LEFT JOIN answers a
      ON c.id = a.id AND a.at BETWEEN c.ts AND c.ts + INTERVAL 1 HOUR
  refused: o needs a key

- name: a negated bound is no window
  files: calls.sql
  sql: |
    CREATE STREAM o AS SELECT c.id FROM calls c LEFT JOIN answers a
      ON c.id = a.id AND a.at NOT BETWEEN c.ts AND c.ts + INTERVAL 1 HOUR
  refused: o needs a key

- name: a symmetric bound isn't taken for a plain one
  files: calls.sql
  sql: |
    CREATE STREAM o AS SELECT c.id FROM calls c JOIN answers a
      ON c.id = a.id AND a.at BETWEEN SYMMETRIC c.ts + INTERVAL 1 HOUR AND c.ts
  refused: symmetric
