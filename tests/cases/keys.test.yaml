- name: an update writes only what changed, and a delete takes every row
  sql: |
    CREATE STREAM posts (id INT PRIMARY KEY, tags VARCHAR[], views INT);
    CREATE STREAM o (PRIMARY KEY (id, tag)) AS SELECT id, tag FROM posts, UNNEST(tags) AS t(tag)
  given:
    - posts: [{id: 1, tags: [a, b, b]}, {id: 2, tags: [a]}]
    - changes: {o: [{id: 1, tag: a}, {id: 1, tag: b}, {id: 2, tag: a}]}
    - posts: [{id: 1, tags: [c, b]}, {id: 2, tags: [a], views: 9}]
    - changes: {o: [{id: 1, tag: c}, {$delete: {id: 1, tag: a}}]}
    - posts: [{$delete: {id: 1}}]
    - changes: {o: [{$delete: {id: 1, tag: b}}, {$delete: {id: 1, tag: c}}]}

- name: a failure in one branch withdraws the rows of all
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, n INT);
    CREATE STREAM o (PRIMARY KEY (id, part)) AS
    SELECT id, 'own' AS part, n FROM s UNION SELECT id, 'share', 12 // n FROM s
  given:
    - s: [{id: 1, n: 4}]
    - expect: {o: [{id: 1, part: own, n: 4}, {id: 1, part: share, n: 3}]}
    - s: [{id: 1, n: 0}]
  expect: {o: []}
  problems: 1

- name: a row moves from one stream of a UNION to the other
  sql: |
    CREATE STREAM open (id INT PRIMARY KEY);
    CREATE STREAM done (id INT PRIMARY KEY);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id FROM open UNION SELECT id FROM done
  given: [{open: [{id: 1}]}, {done: [{id: 1}]}, {open: [{$delete: {id: 1}}]}]
  expect: {o: [{id: 1}]}

- name: of colliding rows the oldest is published, and each takes over in turn
  sql: |
    CREATE STREAM s (name VARCHAR PRIMARY KEY, n INT);
    CREATE STREAM o (PRIMARY KEY (name)) AS SELECT LOWER(name) AS name, n FROM s
  given:
    - s: [{name: Al, n: 1}, {name: AL, n: 2}, {name: al, n: 3}]
    - changes: {o: [{name: al, n: 1}]}
    - s: [{$delete: {name: Al}}]
    - changes: {o: [{name: al, n: 2}]}
    - s: [{$delete: {name: AL}}]
    - changes: {o: [{name: al, n: 3}]}
    - s: [{$delete: {name: al}}]
    - changes: {o: [{$delete: {name: al}}]}
  problems: 2

- name: branches that differ only in a part that is NULL collide, and are reported
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, a VARCHAR, b VARCHAR);
    CREATE STREAM o (PRIMARY KEY (k)) AS
    SELECT COMPOSITE_KEY(id, 'a' || a) AS k, 1 AS n FROM s UNION ALL SELECT COMPOSITE_KEY(id, 'b' || b), 2 FROM s
  given: [{s: [{id: 1}]}]
  expect: {o: [{k: '1|\N', n: 1}]}
  problems: 1

- name: from a log the latest row wins, and a NULL key is a problem
  sql: |
    CREATE STREAM s (k INT, n INT);
    CREATE STREAM o (PRIMARY KEY (k)) AS SELECT * FROM s
  given: [{s: [{k: 1, n: 1}, {k: 1, n: 2}, {n: 3}]}]
  expect: {o: [{k: 1, n: 2}]}
  problems: 1

- name: a keyed source needs a keyed target
  sql: CREATE STREAM s (id INT PRIMARY KEY, v INT); CREATE STREAM o AS SELECT v FROM s
  refused: o needs a key

- name: a keyed source can't start at the latest record
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY);
    -- weir.start: latest
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id FROM s
  refused: current rows

- name: "too narrow: a part of the source's key"
  sql: |
    CREATE STREAM s (shop INT, till INT, PRIMARY KEY (shop, till));
    CREATE STREAM o (PRIMARY KEY (shop)) AS SELECT * FROM s
  refused: only in s.till

- name: "too narrow: another column under the key's name"
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, n INT);
    CREATE STREAM o (PRIMARY KEY (id)) AS WITH c(n, id) AS (SELECT id, n FROM s) SELECT id, n FROM c
  refused: only in s.id

- name: "too narrow: one branch of a UNION"
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, n INT);
    CREATE STREAM o (PRIMARY KEY (k)) AS SELECT id AS k, n FROM s UNION SELECT n, id FROM s
  refused: only in s.id

- name: "too narrow: the one side of a join to many"
  sql: |
    CREATE STREAM teams (id INT PRIMARY KEY);
    CREATE STREAM players (id INT PRIMARY KEY, team INT);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT t.id, p.id AS player FROM teams t JOIN players p ON p.team = t.id
  refused: only in players.id

- name: "too narrow: a joined key that is only partly equated"
  sql: |
    CREATE STREAM sales (id INT PRIMARY KEY, shop INT);
    CREATE STREAM tills (shop INT, till INT, PRIMARY KEY (shop, till));
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id, till FROM sales JOIN tills USING (shop)
  refused: only in tills.till

- name: "too narrow: one side of a self-join"
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, boss INT);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT a.id, b.id AS report FROM s a JOIN s b ON b.boss = a.id
  refused: too narrow

- name: "wide enough: all the columns, whose row stays while any source row gives it"
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, city VARCHAR);
    CREATE STREAM o (PRIMARY KEY (city)) AS SELECT city FROM s
  given:
    - s: [{id: 1, city: Oslo}, {id: 2, city: Oslo}, {id: 3, city: Lima}]
    - s: [{$delete: {id: 1}}, {$delete: {id: 3}}]
  expect: {o: [{city: Oslo}]}

- name: "wide enough: any expression of the key, the Kafka key, or an equated column"
  sql: |
    CREATE STREAM s (a INT, b INT, PRIMARY KEY (a, b));
    CREATE STREAM t (id INT PRIMARY KEY);
    CREATE STREAM summed (PRIMARY KEY (k)) AS SELECT a + b AS k FROM s;
    CREATE STREAM raw (PRIMARY KEY (k)) AS SELECT _key AS k FROM s;
    CREATE STREAM joined (PRIMARY KEY (id, b)) AS SELECT id, b FROM s JOIN t ON a = id
  given: [{s: [{a: 1, b: 2}]}, {t: [{id: 1}]}]
  expect: {summed: [{k: 3}], raw: [{k: '{"a":1,"b":2}'}], joined: [{id: 1, b: 2}]}

- name: Debezium's changes, as a case gives them
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, day DATE) WITH (format = 'debezium');
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT * FROM s
  given:
    - s: [{op: r, after: {id: 1, day: 1}}, {op: c, after: {id: 2, day: 2}}, {op: c, after: {id: 3}}]
    - s: [{op: u, after: {id: 1, day: 31}}, {op: d, before: {id: 2}}, {$delete: {id: 3}}]
  expect: {o: [{id: 1, day: 1970-02-01}]}
