- name: an unmatched row gives way to its match, and comes back
  sql: |
    CREATE STREAM pets (id INT PRIMARY KEY, owner INT);
    CREATE STREAM people (id INT PRIMARY KEY, name VARCHAR);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT pets.id, name FROM pets LEFT JOIN people ON owner = people.id
  given:
    - pets: [{id: 1, owner: 8}, {id: 2}]
    - changes: {o: [{id: 1}, {id: 2}]}
    - people: [{id: 8, name: Ann}, {id: 9, name: Bo}]
    - changes: {o: [{id: 1, name: Ann}]}
    - pets: [{id: 1, owner: 9}]
    - changes: {o: [{id: 1, name: Bo}]}
    - people: [{$delete: {id: 9}}, {id: 8, name: Anne}]
    - changes: {o: [{id: 1}]}

- name: keys of different types compare by value
  sql: |
    CREATE STREAM l (n DECIMAL(5,2), day DATE);
    CREATE STREAM r (n INT, at TIMESTAMP, v INT);
    CREATE STREAM o AS SELECT v FROM l JOIN r ON l.n = r.n AND day = r.at
  given:
    - l: [{n: 2.00, day: 2021-01-01}, {n: 2.5, day: 2021-01-01}]
    - r: [{n: 2, at: "2021-01-01T02:00:00+02:00", v: 1}, {n: 2, at: 2021-01-01T00:00:01Z}, {n: 3, at: 2021-01-01}]
  expect: {o: [{v: 1}]}

- name: zero has one sign, NaN equals itself, and NULL doesn't
  sql: |
    CREATE STREAM l (x DOUBLE, v INT);
    CREATE STREAM r (x DOUBLE);
    CREATE STREAM o AS SELECT v FROM l JOIN r USING (x);
    CREATE STREAM nested AS SELECT v FROM l JOIN r ON [{'a': l.x}] = [{'a': r.x}] WHERE v < 3
  given: [{l: [{x: -0.0, v: 1}, {x: NaN, v: 2}, {v: 3}]}, {r: [{x: 0}, {x: NaN}, {}]}]
  expect: {o: [{v: 1}, {v: 2}], nested: [{v: 1}, {v: 2}]}

- name: text keys don't run together, and the empty one isn't NULL
  sql: |
    CREATE STREAM l (a VARCHAR, b VARCHAR, v INT);
    CREATE STREAM r (a VARCHAR, b VARCHAR);
    CREATE STREAM o AS SELECT v FROM l JOIN r USING (a, b)
  given:
    - l: [{a: x, b: yz, v: 1}, {a: "", b: "", v: 2}, {a: "\0", b: é, v: 3}, {b: "", v: 4}, {a: XY, b: z, v: 5}]
    - r: [{a: xy, b: z}, {a: "", b: ""}, {a: "\0", b: é}, {b: ""}]
  expect: {o: [{v: 2}, {v: 3}]}

- name: values of every type cross a join unchanged
  sql: |
    CREATE STREAM l (k INT, j JSON, d DECIMAL(38,9), x DOUBLE, t TIMESTAMP, s STRUCT(a JSON[], b DATE), e INT[]);
    CREATE STREAM r (k INT);
    CREATE STREAM o AS SELECT * FROM (SELECT *, _offset AS at FROM l) AS l JOIN r USING (k)
  given:
    - l:
        - &row
          {k: 1, j: "1", d: 12345678901234567890123456789.000000001, x: 0.30000000000000004,
           t: 0001-01-01T00:00:00.000001Z, s: {a: [{z: "\""}, 1.10], b: 9999-12-31}, e: []}
    - r: [{k: 1}]
  expect: {o: [{<<: *row, at: 0}]}

- name: the missing side is NULL, even where it selects constants
  sql: |
    CREATE STREAM l (k INT PRIMARY KEY);
    CREATE STREAM r (k INT PRIMARY KEY, v INT);
    CREATE STREAM o (PRIMARY KEY (k)) AS SELECT k, one, v, s, CAST(nil AS INT) AS nil
    FROM l LEFT JOIN (SELECT k, 1 AS one, COALESCE(v, 0) AS v, {'v': v} AS s, NULL AS nil FROM r) AS r USING (k)
  given: [{l: [{k: 1}, {k: 2}]}, {r: [{k: 1}]}]
  expect: {o: [{k: 1, one: 1, v: 0, s: {v: null}}, {k: 2}]}

- name: equal events each make their own pairs
  sql: CREATE STREAM s (k INT); CREATE STREAM o AS SELECT a.k FROM s a JOIN s b USING (k)
  given: [{s: [{k: 1}, {k: 1}]}]
  expect: {o: [{k: 1}, {k: 1}, {k: 1}, {k: 1}]}

- name: a failing pair withholds only its row
  sql: |
    CREATE STREAM l (k INT, n INT);
    CREATE STREAM r (k INT, d INT);
    CREATE STREAM o AS SELECT n // d AS q FROM l JOIN r USING (k)
  given: [{r: [{k: 1, d: 0}, {k: 1, d: 2}]}, {l: [{k: 1, n: 8}]}]
  expect: {o: [{q: 4}]}
  problems: 1

- name: an earlier condition guards a join key, in brackets too
  sql: |
    CREATE STREAM l (id INT PRIMARY KEY, kind VARCHAR, ref VARCHAR);
    CREATE STREAM r (id INT PRIMARY KEY);
    CREATE STREAM o (PRIMARY KEY (id)) AS
    SELECT l.id, r.id AS ref FROM l LEFT JOIN r ON (kind = 'n' AND CAST(ref AS INT) = r.id) AND r.id > 0
  given: [{l: [{id: 1, kind: n, ref: "7"}, {id: 2, kind: t, ref: seven}]}, {r: [{id: 7}]}]
  expect: {o: [{id: 1, ref: 7}, {id: 2}]}

- name: a join without an equality
  sql: CREATE STREAM s (k INT); CREATE STREAM o AS SELECT a.k FROM s a JOIN s b ON a.k = b.k OR a.k < b.k
  given:
    - s: [{k: 1}, {k: 2}]
  expect: {o: [{k: 1}, {k: 1}, {k: 2}]}

- name: an outer join needs a keyed target
  sql: CREATE STREAM s (k INT); CREATE STREAM o AS SELECT a.k FROM s a RIGHT JOIN s b ON a.k = b.k
  refused: takes an unmatched row back

- name: two joins
  sql: CREATE STREAM s (k INT); CREATE STREAM o AS SELECT a.k FROM s a JOIN s b ON a.k = b.k JOIN s c ON b.k + 1 = c.k
  given:
    - s: [{k: 1}, {k: 2}, {k: 2}]
  expect: {o: [{k: 1}, {k: 1}]}

- name: joined rows in a UNION with others
  sql: CREATE STREAM s (k INT); CREATE STREAM o AS SELECT k FROM s a JOIN s b USING (k) UNION ALL SELECT -k FROM s
  given:
    - s: [{k: 1}, {k: 2}]
  expect: {o: [{k: 1}, {k: 2}, {k: -1}, {k: -2}]}

- name: an ASOF join isn't taken for an inner one
  sql: CREATE STREAM s (k INT, n INT); CREATE STREAM o AS SELECT a.k FROM s a ASOF JOIN s b ON a.k = b.k AND a.n > b.n
  refused: o needs a key

- name: an ANTI join isn't taken for an inner one
  sql: CREATE STREAM s (k INT); CREATE STREAM o AS SELECT a.k FROM s a ANTI JOIN s b ON a.k = b.k
  refused: taken back when its match arrives

- name: a side may hold untyped NULLs, empty arrays and intervals
  sql: |
    CREATE STREAM s (k INT, a TIMESTAMP, b TIMESTAMP);
    CREATE STREAM o AS WITH c AS (SELECT k, b - a AS took, NULL AS nil, NULL AS unread, [] AS empty FROM s)
    SELECT x.k, COALESCE(x.nil, 5) AS n, LEN(y.empty) AS size FROM c x JOIN c y ON x.took = y.took AND x.k < y.k
  given:
    - s: [{k: 1, a: 2021-01-01, b: 2021-01-02}, {k: 2, a: 2021-02-01, b: 2021-02-02}, {k: 0, a: 2021-01-01, b: 2021-01-03}]
  expect: {o: [{k: 1, n: 5, size: 0}]}
