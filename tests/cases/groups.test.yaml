- name: a largest value goes, then the group, which later starts afresh
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, g VARCHAR, n INT);
    CREATE STREAM o AS SELECT g, COUNT(*) AS c, MAX(n) AS top FROM s GROUP BY g
  given:
    - s: [{id: 1, g: a, n: 8}, {id: 2, g: a, n: 3}, {id: 3, n: 1}]
    - s: [{$delete: {id: 1}}]
    - expect: {o: [{g: a, c: 1, top: 3}, {g: null, c: 1, top: 1}]}
    - s: [{$delete: {id: 2}}, {$delete: {id: 3}}]
    - expect: {o: []}
    - s: [{id: 4, g: a, n: 2}]
  expect: {o: [{g: a, c: 1, top: 2}]}

- name: a total is there before any record, and can be read by another transform
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, n INT);
    CREATE STREAM total AS SELECT COUNT(*) AS c, SUM(n) AS n FROM s;
    CREATE STREAM o AS SELECT c + 1 AS next FROM total
  given:
    - expect: {total: [{c: 0, n: null}], o: [{next: 1}]}
    - s: [{id: 1, n: 4}]
    - expect: {total: [{c: 1, n: 4}], o: [{next: 2}]}
    - s: [{$delete: {id: 1}}]
  expect: {total: [{c: 0, n: null}], o: [{next: 1}]}

- name: a NULL in an inferred key is a key to the next transform too
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, g VARCHAR);
    CREATE STREAM sizes AS SELECT g, COUNT(*) AS c FROM s GROUP BY g;
    CREATE STREAM o AS SELECT g, c * 10 AS c FROM sizes
  given:
    - s: [{id: 1}, {id: 2, g: a}]
    - expect: {o: [{g: null, c: 10}, {g: a, c: 10}]}
    - s: [{id: 1, g: a}]
  expect: {o: [{g: a, c: 20}]}

- name: huge values, NaN and the infinities leave no trace
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, x DOUBLE);
    CREATE STREAM o AS SELECT SUM(x) AS total, AVG(x) AS mean FROM s
  given:
    - s: [{id: 1, x: "1e300"}, {id: 2, x: 0.25}, {id: 3, x: "Infinity"}]
    - expect: {o: [{total: Infinity, mean: Infinity}]}
    - s: [{id: 4, x: "NaN"}]
    - s: [{$delete: {id: 1}}, {$delete: {id: 3}}, {id: 4, x: 0.5}]
  expect: {o: [{total: 0.75, mean: 0.375}]}

- name: a failing group is withheld, and comes back
  sql: |
    CREATE STREAM s (g VARCHAR, a INT, b INT);
    CREATE STREAM o AS SELECT g, SUM(a) // SUM(b) AS q FROM s GROUP BY g
  given:
    - s: [{g: x, a: 9, b: 3}, {g: y, a: 4, b: 2}]
    - s: [{g: y, a: 0, b: -2}]
    - expect: {o: [{g: x, q: 3}]}
    - s: [{g: y, a: 0, b: 1}]
  expect: {o: [{g: x, q: 3}, {g: y, q: 4}]}
  problems: 1

- name: a sum of over 38 digits is withheld until it fits again
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, d DECIMAL(38,0));
    CREATE STREAM o AS SELECT SUM(d) > 0 AS is_positive FROM s
  given:
    - s: [{id: 1, d: "90000000000000000000000000000000000000"}]
    - s: [{id: 2, d: "90000000000000000000000000000000000000"}]
    - expect: {o: []}
    - s: [{$delete: {id: 1}}]
  expect: {o: [{is_positive: true}]}
  problems: 1

- name: a record that fails for one aggregate counts for none
  sql: |
    CREATE STREAM s (t VARCHAR);
    CREATE STREAM o AS SELECT * FROM (SELECT COUNT(*) AS c FROM s), (SELECT SUM(CAST(t AS INT)) AS total FROM s)
  given: [{s: [{t: "4"}, {t: four}]}]
  expect: {o: [{c: 1, total: 4}]}
  problems: 1

- name: a state that no commit had is no problem
  sql: |
    CREATE STREAM s (n INT);
    CREATE STREAM o AS SELECT 1 // (a.c - b.c + 1) AS one, b.c, 1 // (b.c - a.c + 1) AS other
    FROM (SELECT COUNT(*) AS c FROM s) a, (SELECT COUNT(n) AS c FROM s) b
  given: [{s: [{n: 1}]}, {s: [{n: 2}]}]
  expect: {o: [{one: 1, c: 2, other: 1}]}

- name: a scalar subquery with two rows withholds only the rows that ask it
  sql: |
    CREATE STREAM people (id INT PRIMARY KEY);
    CREATE STREAM pets (name VARCHAR PRIMARY KEY, owner INT);
    CREATE STREAM o AS SELECT id, (SELECT name FROM pets WHERE owner = id) AS pet FROM people
  given:
    - pets: [{name: a, owner: 1}, {name: b, owner: 2}, {name: c, owner: 2}]
    - people: [{id: 1}, {id: 2}, {id: 3}]
    - expect: {o: [{id: 1, pet: a}, {id: 3, pet: null}]}
    - pets: [{$delete: {name: b}}]
  expect: {o: [{id: 1, pet: a}, {id: 2, pet: c}, {id: 3, pet: null}]}
  problems: 1

- name: a lookup after an aggregate is taken back as it was given
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, g VARCHAR);
    CREATE STREAM names (g VARCHAR PRIMARY KEY, name VARCHAR);
    -- weir.lookup: names
    CREATE STREAM o AS SELECT g, name, c FROM (SELECT g, COUNT(*) AS c FROM s GROUP BY g) JOIN names USING (g)
  given:
    - names: [{g: a, name: first}]
    - s: [{id: 1, g: a}]
    - names: [{$delete: {g: a}}]
    - expect: {o: [{g: a, name: first, c: 1}]}
    - s: [{$delete: {id: 1}}]
  expect: {o: []}

- name: DISTINCT over a log writes each row once, and needs no key
  sql: |
    CREATE STREAM s (n INT);
    CREATE STREAM o AS SELECT DISTINCT n FROM s
  given: [{s: [{n: 1}, {n: 1}, {n: 2}]}, {s: [{n: 2}, {n: 3}]}]
  expect: {o: [{n: 1}, {n: 2}, {n: 3}]}

- name: ties break by the rows' values, whichever comes first
  sql: |
    CREATE STREAM s (g INT, rank INT, t VARCHAR);
    CREATE STREAM o AS SELECT g, ARG_MAX(t, rank) AS best, MODE(t) AS usual, ANY_VALUE(t) AS one FROM s GROUP BY g
  given: [{s: [{g: 1, rank: 1, t: b}, {g: 2, rank: 1, t: a}]}, {s: [{g: 1, rank: 1, t: a}, {g: 2, rank: 1, t: b}]}]
  expect: {o: [{g: 1, best: a, usual: a, one: a}, {g: 2, best: a, usual: a, one: a}]}

- name: NOW() in a join's WHERE is the pair's time, wherever the filter goes
  sql: |
    CREATE STREAM a (k INT, due TIMESTAMP); CREATE STREAM b (k INT);
    CREATE STREAM o AS SELECT k FROM a JOIN b USING (k) WHERE due < NOW() - INTERVAL 1 SECOND
  given:
    - a: [{k: 1, due: 2100-01-01T00:00:00Z}]
    - advance: 2100-01-02T00:00:00Z
    - b: [{k: 1}]
  expect: {o: [{k: 1}]}

- name: a list of rows after IN has SQL's rule for NULL
  sql: CREATE STREAM s (a INT, b VARCHAR); CREATE STREAM o AS SELECT a, (a, b) IN ((1, 'x'), (2, 'y')) AS found FROM s
  given:
    - s: [{a: 1, b: x}, {a: 2, b: x}, {a: 2}, {a: 3}]
  expect: {o: [{a: 1, found: true}, {a: 2, found: false}, {a: 2, found: null}, {a: 3, found: false}]}

- name: a constant tells the branches of a UNION ALL apart
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, a INT, b INT);
    CREATE STREAM o AS SELECT 'a' AS of, a AS v, COUNT(*) AS n FROM s GROUP BY a UNION ALL SELECT 'b', b, COUNT(*) FROM s GROUP BY b
  given:
    - s: [{id: 1, a: 1, b: 1}, {id: 2, a: 1, b: 2}, {id: 2, a: 1, b: 1}]
  expect: {o: [{of: a, v: 1, n: 2}, {of: b, v: 1, n: 2}]}

- name: a constant in WHERE that can't be computed fails on each record
  sql: CREATE STREAM s (n INT); CREATE STREAM o AS SELECT n FROM s WHERE n = 6 // 2 OR n < 1 // 0
  given:
    - s: [{n: 3}, {n: 4}]
  expect: {o: [{n: 3}]}
  problems: 1
