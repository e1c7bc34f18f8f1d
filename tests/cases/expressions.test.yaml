- name: whole numbers divide to a double, and never by zero
  sql: |
    CREATE STREAM s (a INT, b INT);
    CREATE STREAM o AS SELECT a / b AS q, a // b AS w, a % b AS r FROM s
  given:
    - s: |
        {"a":-7,"b":2}
        {"a":1,"b":0}
        {"b":0}
  expect:
    o: |
      {"q":-3.5,"w":-3,"r":-1}
      {"q":null,"w":null,"r":null}
  problems: 1

- name: an overflow is a problem
  sql: |
    CREATE STREAM s (a INT);
    CREATE STREAM o AS SELECT a * 2 AS v FROM s
  given:
    - s: |
        {"a":1073741823}
        {"a":1073741824}
  expect:
    o: |
      {"v":2147483646}
  problems: 1

- name: decimals divide to six places or more
  sql: |
    CREATE STREAM s (a DECIMAL(9,2), b DECIMAL(9,8));
    CREATE STREAM o AS SELECT a / 3 AS third, a / b AS q, LIST_AVG([a, 0, 0]) AS mean FROM s
  given:
    - s: |
        {"a":-2,"b":0.3}
        {"a":1,"b":0}
  expect:
    o: |
      {"third":-0.666667,"q":-6.66666667,"mean":-0.666667}
  problems: 1

- name: wide decimals divide exactly
  sql: |
    CREATE STREAM s (a DECIMAL(38,10), b DECIMAL(38,10));
    CREATE STREAM o AS SELECT a / b AS q FROM s
  given:
    - s: |
        {"a":2000000000000000000000000000,"b":3}
        {"a":-1000000000000000000000000000,"b":7000000000000000000000}
        {"a":2000000000000000000000000000,"b":0.001}
  expect:
    o: |
      {"q":666666666666666666666666666.6666666667}
      {"q":-142857.1428571429}
  problems: 1

- name: a failed CAST is a problem, and TRY_CAST gives NULL
  sql: |
    CREATE STREAM s (a VARCHAR, b VARCHAR);
    CREATE STREAM o AS SELECT a::INT AS x, TRY_CAST(b AS DATE) AS y, TRY_CAST([a, b] AS INT[]) AS z FROM s
  given:
    - s: |
        {"a":"4","b":"soon"}
        {"a":"four"}
  expect:
    o: |
      {"x":4,"y":null,"z":[4,null]}
  problems: 1

- name: a cast to TIMESTAMP honours the offset
  sql: |
    CREATE STREAM s (t VARCHAR);
    CREATE STREAM o AS SELECT t::TIMESTAMP + '1 day' AS v, DATE(t::TIMESTAMP) AS d, EXTRACT(dow FROM t::TIMESTAMP) AS w FROM s
  given:
    - s: |
        {"t":"2024-01-01 00:30:00+01:00"}
  expect:
    o: |
      {"v":"2024-01-01T23:30:00Z","d":"2023-12-31","w":0}

- name: JSON numbers keep their digits
  sql: |
    CREATE STREAM s (j JSON);
    CREATE STREAM o AS SELECT j->>'p' AS p, j->'q'->>0 AS q, (j->>'p')::DECIMAL(30,20) AS d, j.q AS whole FROM s
  given:
    - s: |
        {"j":{"p":0.12345678901234567890,"q":[10.00,"2.50"]}}
  expect:
    o: |
      {"p":"0.12345678901234567890","q":"10.00","d":0.1234567890123456789,"whole":[10.00,"2.50"]}

- name: JSON cast to a struct matches fields as a record does
  sql: |
    CREATE STREAM s (j JSON);
    CREATE STREAM o AS SELECT CAST(j AS STRUCT(binNo INT, tags VARCHAR[])) AS v FROM s
  given:
    - s: |
        {"j":{"BINNO":1,"Tags":["a",2.0]}}
        {"j":{"binno":2,"binNo":3}}
        {"j":[]}
  expect:
    o: |
      {"v":{"binNo":1,"tags":["a","2.0"]}}
      {"v":{"binNo":3,"tags":null}}
  problems: 1

- name: unknown stays unknown
  sql: |
    CREATE STREAM s (n INT, t VARCHAR);
    CREATE STREAM o AS SELECT n NOT IN (1, NULL) AS a, t NOT ILIKE 'X%' AS b, n > 5 AND t = 'y' AS c FROM s
  given:
    - s: |
        {"n":1}
        {"n":9,"t":"xy"}
        {"t":"y"}
  expect:
    o: |
      {"a":false,"b":null,"c":false}
      {"a":null,"b":false,"c":false}
      {"a":null,"b":true,"c":null}

- name: AND and OR guard from left to right
  sql: |
    CREATE STREAM s (kind VARCHAR, v VARCHAR);
    CREATE STREAM o AS SELECT kind = 'n' AND v::INT > 0 AS a, kind <> 'n' OR v::INT > 0 AS b FROM s
  given:
    - s: |
        {"kind":"n","v":"3"}
        {"kind":"t","v":"x"}
        {"kind":"n","v":"x"}
  expect:
    o: |
      {"a":true,"b":true}
      {"a":false,"b":true}
  problems: 1

- name: a later condition guards nothing
  sql: |
    CREATE STREAM s (n INT);
    CREATE STREAM o AS SELECT n FROM s WHERE 6 // n > 1 AND n <> 0
  given:
    - s: |
        {"n":0}
        {"n":2}
  expect:
    o: |
      {"n":2}
  problems: 1

- name: an inner query counts before an outer filter
  sql: |
    CREATE STREAM s (n INT);
    CREATE STREAM o AS SELECT n FROM (SELECT n, 6 // n AS unused FROM s) WHERE n <> 0
  given:
    - s: |
        {"n":0}
        {"n":2}
  expect:
    o: |
      {"n":2}
  problems: 1

- name: a NULL operand hides no failure, even in a batch of one
  sql: |
    CREATE STREAM s (n INT, t VARCHAR);
    CREATE STREAM o AS SELECT CASE WHEN n > 0 THEN n END + t::INT AS v FROM s
  given:
    - s: |
        {"n":0,"t":"x"}
  expect: {o: []}
  problems: 1

- name: a zone from the record can be guarded
  sql: |
    CREATE STREAM s (t TIMESTAMP, zone VARCHAR);
    CREATE STREAM o AS SELECT TRY(HOUR(t AT TIME ZONE zone)) AS h FROM s
  given:
    - s: |
        {"t":"2030-01-01T12:00:00Z","zone":"America/Lima"}
        {"t":"2030-01-01T12:00:00Z","zone":"Atlantis"}
  expect:
    o: |
      {"h":7}
      {"h":null}

- name: a separator may come from the record
  sql: |
    CREATE STREAM s (a INT[], glue VARCHAR);
    CREATE STREAM o AS SELECT ARRAY_JOIN(a, glue) AS v FROM s
  given:
    - s: |
        {"a":[1,null,2],"glue":"--"}
        {"a":[],"glue":","}
        {"a":[1]}
  expect:
    o: |
      {"v":"1--2"}
      {"v":""}
      {"v":null}

- name: different tuples never share a composite key
  sql: |
    CREATE STREAM s (a VARCHAR, b VARCHAR);
    CREATE STREAM o AS SELECT COMPOSITE_KEY(a, b) AS k FROM s
  given:
    - s: |
        {"a":"x|","b":"y"}
        {"a":"x","b":"|y"}
        {"a":""}
        {"a":"","b":"\\N"}
  expect:
    o: |
      {"k":"x\\||y"}
      {"k":"x|\\|y"}
      {"k":"|\\N"}
      {"k":"|\\\\N"}

- name: a repeated key has its last value, however it is read
  sql: |
    CREATE STREAM s (a STRUCT(n DECIMAL(3,2)), j JSON);
    CREATE STREAM o AS SELECT a.n AS declared, j ->> '$.b.n' AS path, j.b.n AS dotted, JSON_KEYS(j) AS names FROM s
  given: [{s: "{\"a\":{\"n\":1,\"n\":2.50},\"j\":{\"b\":{},\"b\":{\"n\":1,\"n\":2.50}}}\n"}]
  expect: {o: [{declared: 2.5, path: "2.50", dotted: 2.5, names: [b]}]}

- name: text that is no path is a key
  sql: |
    CREATE STREAM s (j JSON);
    CREATE STREAM o AS SELECT j ->> '/health' AS a, j -> '_id' ->> '$oid' AS b, j ->> '{"a/b"}' AS c, j['$.x'] AS d FROM s
  given: [{s: [{j: {/health: up, health: down, _id: {$oid: abc}, '{"a/b"}': q, $.x: 1, x: 2}}]}]
  expect: {o: [{a: up, b: abc, c: q, d: 1}]}

- name: a broken path is no key
  sql: |
    CREATE STREAM s (j JSON);
    CREATE STREAM o AS SELECT j ->> '$.a[' AS v FROM s
  refused: JSON path

- name: JSON_CONTAINS compares every digit
  sql: |
    CREATE STREAM s (j JSON);
    CREATE STREAM o AS SELECT JSON_CONTAINS(j, '12345678901234567890.1') AS v FROM s
  given: [{s: "{\"j\":[12345678901234567890.10]}\n{\"j\":[12345678901234567890.2]}\n"}]
  expect: {o: [{v: true}, {v: false}]}
