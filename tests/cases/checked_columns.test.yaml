- name: a bad value in a column that isn't read costs nothing, and its update counts
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, city VARCHAR, founded DATE);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id, city FROM (SELECT * FROM s)
  given: [{s: [{id: 1, city: Oslo, founded: "1048-01-01"}]}, {s: [{id: 1, city: Lima, founded: "0000-00-00"}]}]
  expect: {o: [{id: 1, city: Lima}]}

- name: a record is checked in its NOT NULL columns, and wherever a condition or a failing expression reads
  sql: |
    CREATE STREAM s (n INT, required INT NOT NULL, filtered INT, divisor INT, unread INT);
    CREATE STREAM o AS SELECT n FROM (SELECT *, 1 // divisor AS unused FROM s) WHERE filtered IS NULL
  given:
    - s:
        - {n: 1, required: 1, unread: bad}
        - {n: 2}
        - {n: 3, required: bad}
        - {n: 4, required: 1, filtered: bad}
        - {n: 5, required: 1, divisor: bad}
  expect: {o: [{n: 1}]}
  problems: 4

- name: a statement that reads no column still takes only JSON objects
  sql: |
    CREATE STREAM s (n INT);
    CREATE STREAM o AS SELECT 1 AS one FROM s
  given: [{s: "{\"n\":\"bad\"}\n[]\n{}\n"}]
  expect: {o: [{one: 1}, {one: 1}]}
  problems: 1

- name: each transform of one stream checks its own columns
  sql: |
    CREATE STREAM s (a INT, b INT);
    CREATE STREAM first AS SELECT a FROM s;
    CREATE STREAM second AS SELECT b FROM s
  given: [{s: [{a: 1, b: bad}]}]
  expect: {first: [{a: 1}], second: []}
  problems: 1

- name: both sides of a join are checked only where they are read
  sql: |
    CREATE STREAM l (k INT, v INT, unread INT);
    CREATE STREAM r (k INT, w INT, unread INT);
    CREATE STREAM o AS SELECT v, w FROM l JOIN r USING (k)
  given: [{l: [{k: 1, v: 1, unread: bad}, {k: bad, v: 2}]}, {r: [{k: 1, w: 3, unread: bad}, {k: 1, w: bad}]}]
  expect: {o: [{v: 1, w: 3}]}
  problems: 2

- name: a self-join checks what either side reads
  sql: |
    CREATE STREAM s (k INT, v INT, w INT, unread INT);
    CREATE STREAM o AS SELECT a.v, b.w FROM s a JOIN s b ON a.k = b.k
  given: [{s: [{k: 1, v: 1, w: 2, unread: bad}, {k: 1, v: 3, w: bad}]}]
  expect: {o: [{v: 1, w: 2}]}
  problems: 1

- name: a time column is checked when a window uses it, and not otherwise
  sql: |
    CREATE STREAM s (k INT, at TIMESTAMP) WITH (time_column = 'at', max_lateness = '1 minute');
    CREATE STREAM plain AS SELECT k FROM s;
    CREATE STREAM paired AS SELECT a.k FROM s a JOIN s b ON a.k = b.k AND b.at BETWEEN a.at AND a.at + INTERVAL 1 HOUR
  given: [{s: [{k: 1, at: "2021-01-01T00:00:00Z"}, {k: 2, at: soon}]}]
  expect: {plain: [{k: 1}, {k: 2}], paired: [{k: 1}]}
  problems: 1

- name: a looked-up row stays, though a column that isn't read is bad
  sql: |
    CREATE STREAM s (k INT);
    CREATE STREAM c (k INT PRIMARY KEY, name VARCHAR, born DATE);
    -- weir.lookup: c
    CREATE STREAM o AS SELECT name FROM s JOIN c USING (k)
  given: [{c: [{k: 1, name: ash, born: "0000-00-00"}]}, {s: [{k: 1}]}]
  expect: {o: [{name: ash}]}

- name: Debezium's columns are converted only if they are read
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, price DECIMAL(9,2)) WITH (format = 'debezium');
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id FROM s
  given: [{s: [{after: {id: 1, price: "BNI="}, op: c}]}]
  expect: {o: [{id: 1}]}
