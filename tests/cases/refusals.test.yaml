- name: INSERT in another order
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o (x INT NOT NULL, y DECIMAL(3,1), z VARCHAR);
    INSERT INTO o SELECT k AS y, k AS x, t AS z FROM s
  refused: "y would be written to x"

- name: INSERT of too few columns
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o (x INT NOT NULL, y DECIMAL(3,1), z VARCHAR);
    INSERT INTO o SELECT k FROM s
  refused: "List the columns"

- name: INSERT without a NOT NULL column
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o (x INT NOT NULL, y DECIMAL(3,1), z VARCHAR);
    INSERT INTO o (z) SELECT t FROM s
  refused: "x can't be NULL"

- name: INSERT of text as a number
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o (x INT NOT NULL, y DECIMAL(3,1), z VARCHAR);
    INSERT INTO o (x) SELECT t FROM s
  refused: "CAST(… AS INT)"

- name: a window over a log, whose rows have no key
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT LAG(k) OVER () AS v FROM s
  refused: "o needs a key"

- name: a random value
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT UUID() AS v FROM s
  refused: "replay"

- name: a file
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT * FROM read_csv('rows.csv')
  refused: "no files"

- name: text compared with a number
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT k FROM s WHERE t = k
  refused: "don't mix"

- name: a column without a name
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT k + 1 FROM s
  refused: "with AS"

- name: a name used twice in UNION BY NAME
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT k, 1 AS k FROM s UNION BY NAME SELECT k FROM s
  refused: "two columns are named k"

- name: an anti join to UNNEST
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT k FROM s ANTI JOIN UNNEST([1]) u(e) ON true
  refused: "can't be joined like this"

- name: USING with UNNEST
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT e FROM s JOIN UNNEST([1]) u(e) USING (k)
  refused: "can't be joined like this"

- name: an impossible literal
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT DATE '2030-02-30' AS v FROM s
  refused: "isn't a valid DATE"

- name: half an exponent
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT 1e AS v FROM s
  refused: "1e isn't a number"

- name: a bad pattern
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT REGEXP_MATCHES(t, '(') AS v FROM s
  refused: "regular expression"

- name: a part that the function lacks
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT DATE_TRUNC('timezone', NOW()) AS v FROM s
  refused: "can't take the part"

- name: a part from the record
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT DATE_PART(t, NOW()) AS v FROM s
  refused: "must be written out"

- name: REPLACE without a name
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT * REPLACE (k) FROM s
  refused: "can't follow a *"

- name: a struct's field without a name
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT {'': 1} AS v FROM s
  refused: "name of its own"

- name: a struct that the parser trips over
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT {+ : 1} AS v FROM s
  refused: "can't be read"

- name: ksqlDB's EMIT CHANGES
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT k FROM s EMIT CHANGES
  refused: "Leave EMIT CHANGES out"

- name: ksqlDB's ROWTIME
  sql: |
    CREATE STREAM s (k INT, t VARCHAR);
    CREATE STREAM o AS SELECT ROWTIME AS v FROM s
  refused: "Use _timestamp"
