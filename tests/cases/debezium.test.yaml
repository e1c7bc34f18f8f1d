- name: an update that leaves a large value out keeps the last one
  sql: &posts |
    CREATE STREAM s (id INT PRIMARY KEY, title VARCHAR, body VARCHAR NOT NULL, day DATE)
    WITH (format = 'debezium', partitions = 1);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id, title, body FROM s WHERE day IS NULL
  given:
    - s:
        - {op: c, after: {id: 1, title: a, body: one}}
        - {op: u, after: {id: 1, title: b, body: &same __debezium_unavailable_value}}
        - {op: c, after: {id: 2, title: c, body: two}}
    - s: [{op: u, after: {id: 2, title: *same, body: three}}]
    - s: [{op: u, after: {id: 2, title: d, body: *same}}]
  expect: {o: [{id: 1, title: b, body: one}, {id: 2, title: d, body: three}]}

- name: a value is kept while its row is filtered out
  sql: *posts
  given:
    - s: [{op: c, after: {id: 1, title: a, body: one, day: 5}}]
    - s: [{op: u, after: {id: 1, title: b, body: *same}}]
  expect: {o: [{id: 1, title: b, body: one}]}

- name: a record that doesn't fit in another column still gives its large value
  sql: *posts
  given:
    - s: [{op: c, after: {id: 1, title: a, body: one}}, {op: c, after: {id: 2, title: a, body: two}}]
    - s: [{op: u, after: {id: 1, body: new, day: never}}, {op: u, after: {id: 2, body: *same, day: never}}]
    - s: [{op: u, after: {id: 1, title: b, body: *same}}, {op: u, after: {id: 2, title: b, body: *same}}]
  expect: {o: [{id: 1, title: b, body: new}, {id: 2, title: b, body: two}]}
  problems: 2

- name: with no value known, the record is a problem and its row stays
  sql: *posts
  given:
    - s: [{op: c, after: {id: 1, body: one}}]
    - s: [{op: u, after: {id: 1, title: *same, body: two}}, {op: u, after: {id: 2, body: *same}}]
  expect: {o: [{id: 1, title: null, body: one}]}
  problems: 2

- name: the row before the update gives the value, unless it has only the key
  sql: *posts
  given:
    - s: [{op: u, before: {id: 1, body: one}, after: {id: 1, title: a, body: *same}}]
    - s: [{op: u, before: {id: 1, title: null, body: ""}, after: {id: 1, title: *same, body: *same}}]
  expect: {o: [{id: 1, title: a, body: one}]}

- name: a value goes with its key
  sql: *posts
  given:
    - s: [{op: c, after: {id: 1, body: one}}, {op: c, after: {id: 2, body: two}}, {op: d, before: {id: 2}}]
    - s: [{op: t}, {op: c, after: {id: 1, body: *same}}, {op: c, after: {id: 2, body: *same}}]
  expect: {o: []}
  problems: 2

- name: a column that isn't read may be left out
  sql: |
    CREATE STREAM s (id INT PRIMARY KEY, n INT, body VARCHAR NOT NULL) WITH (format = 'debezium');
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id, n FROM s
  given: [{s: [{op: u, after: {id: 1, n: 2, body: *same}}]}]
  expect: {o: [{id: 1, n: 2}]}

- name: a truncate removes the rows before it
  sql: *posts
  given:
    - s: [{op: c, after: {id: 1, body: one}}]
    - s: [{op: c, after: {id: 2, body: two}}, {op: t}, {op: c, after: {id: 3, body: three}}, {op: t}]
    - s: [{op: c, after: {id: 2, body: again}}]
  expect: {o: [{id: 2, title: null, body: again}]}

- name: a truncate leaves a joined row unmatched
  sql: |
    CREATE STREAM c (id INT PRIMARY KEY, name VARCHAR) WITH (format = 'debezium', partitions = 1);
    CREATE STREAM s (id INT PRIMARY KEY, c INT);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT s.id, c.name FROM s LEFT JOIN c ON c.id = s.c
  given:
    - s: [{id: 1, c: 1}, {id: 2, c: 2}]
    - c: [{op: r, after: {id: 1, name: ann}}, {op: r, after: {id: 2, name: bo}}]
    - c: [{op: t}, {op: c, after: {id: 2, name: cy}}, {op: u, after: {id: 2, name: *same}}]
  expect: {o: [{id: 1, name: null}, {id: 2, name: cy}]}
