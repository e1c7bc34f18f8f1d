- name: malformed records are set aside one by one
  sql: |
    CREATE STREAM s (k INT);
    CREATE STREAM o AS SELECT k FROM s
  given:
    - s: |
        {"k":10}
        {"k":
        "text"
        {"k":11}{"k":12}
        {"k":13,}
        {"k":NaN}
        {"k":14}
  expect:
    o: |
      {"k":10}
      {"k":14}
  problems: 5

- name: a whole number may be spelt in any exact way
  sql: |
    CREATE STREAM s (k BIGINT);
    CREATE STREAM o AS SELECT k FROM s
  given:
    - s: |
        {"k":"-8"}
        {"k":9007199254740993.0}
        {"k":12e2}
        {"k":0.5}
        {"k":9223372036854775808}
        {"k":true}
        {"k":""}
  expect:
    o: |
      {"k":-8}
      {"k":9007199254740993}
      {"k":1200}
  problems: 4

- name: an exact name wins over another case, and extras are ignored
  sql: |
    CREATE STREAM s (binNo INT);
    CREATE STREAM o AS SELECT BINNO FROM s
  given:
    - s: |
        {"BINNO":1,"binNo":2}
        {"binno":3,"junk":1e99999}
        {"other":123456789012345678901234567890}
        {"BINNO":4,"binno":5}
  expect:
    o: |
      {"binNo":2}
      {"binNo":3}
      {"binNo":null}
  problems: 1

- name: a decimal rounds half away from zero
  sql: |
    CREATE STREAM s (p DECIMAL(4,1));
    CREATE STREAM o AS SELECT p || '' AS p FROM s
  given:
    - s: |
        {"p":0.25}
        {"p":"-0.25"}
        {"p":3}
        {"p":999.95}
  expect:
    o: |
      {"p":"0.3"}
      {"p":"-0.3"}
      {"p":"3.0"}
  problems: 1

- name: a number or boolean in a text column keeps its text
  sql: |
    CREATE STREAM s (t VARCHAR);
    CREATE STREAM o AS SELECT t FROM s
  given:
    - s: |
        {"t":1.50}
        {"t":1E3}
        {"t":false}
        {"t":[1]}
  expect:
    o: |
      {"t":"1.50"}
      {"t":"1E3"}
      {"t":"false"}
  problems: 1

- name: NOT NULL holds at every level
  sql: |
    CREATE STREAM s (k INT NOT NULL, b STRUCT(w INT NOT NULL));
    CREATE STREAM o AS SELECT k, b.w FROM s
  given:
    - s: |
        {"k":1}
        {"k":null}
        {"k":2,"b":{}}
        {"k":3,"b":{"W":4}}
  expect:
    o: |
      {"k":1,"w":null}
      {"k":3,"w":4}
  problems: 2

- name: a timestamp is an instant
  sql: |
    CREATE STREAM s (t TIMESTAMP);
    CREATE STREAM o AS SELECT TO_JSON_STRING(t) AS j, HOUR(t AT TIME ZONE 'Asia/Tokyo') AS h FROM s
  given:
    - s: |
        {"t":"2029-12-31T22:00:00.120-03:00"}
        {"t":"2030-06-01 10:00"}
        {"t":"2030-06-02"}
        {"t":1900000000}
        {"t":"2030-02-29T00:00:00Z"}
  expect:
    o: |
      {"j":"\"2030-01-01T01:00:00.12Z\"","h":10}
      {"j":"\"2030-06-01T10:00:00Z\"","h":19}
      {"j":"\"2030-06-02T00:00:00Z\"","h":9}
  problems: 2

- name: an impossible date costs the valid ones nothing
  sql: |
    CREATE STREAM s (d DATE);
    CREATE STREAM o AS SELECT d FROM s
  given:
    - s: |
        {"d":"2030-04-30"}
        {"d":"2030-04-31"}
        {"d":"0800-12-25"}
        {"d":"9999-12-31"}
        {"d":"2030-04-30T08:00:00"}
  expect:
    o: |
      {"d":"2030-04-30"}
      {"d":"0800-12-25"}
      {"d":"9999-12-31"}
  problems: 2

- name: an epoch counts in the declared unit
  sql: |
    CREATE STREAM s (t TIMESTAMP) WITH (epoch_unit = 's');
    CREATE STREAM o AS SELECT t FROM s
  given:
    - s: |
        {"t":90}
        {"t":-0.5}
        {"t":1900000000000}
  expect:
    o: |
      {"t":"1970-01-01T00:01:30Z"}
      {"t":"1969-12-31T23:59:59.5Z"}
  problems: 1

- name: doubles that JSON lacks are strings
  sql: |
    CREATE STREAM s (x DOUBLE);
    CREATE STREAM o AS SELECT x * 1e308 AS v, TO_JSON_STRING(x * 1e308) AS j FROM s
  given:
    - s: |
        {"x":"NaN"}
        {"x":-10}
  expect:
    o: |
      {"v":"NaN","j":"\"NaN\""}
      {"v":"-Infinity","j":"\"-Infinity\""}

- name: metadata can be selected, and isn't in a star
  sql: |
    CREATE STREAM s (k INT);
    CREATE STREAM o AS SELECT *, _key, _partition, _offset, NOW() = _timestamp AS same FROM s
  given:
    - s: |
        {"k":5}
        {"k":6}
  expect:
    o: |
      {"k":5,"_key":null,"_partition":0,"_offset":0,"same":true}
      {"k":6,"_key":null,"_partition":0,"_offset":1,"same":true}

- name: a column's own epoch unit counts before its stream's, also inside it
  sql: |
    CREATE STREAM s (
      a TIMESTAMP, b TIMESTAMP EPOCH_UNIT 'ms' NOT NULL, c STRUCT(at TIMESTAMP[]) epoch_unit 'S'
    ) WITH (epoch_unit = 'ns');
    CREATE STREAM o AS SELECT a, b, c.at[1] AS c FROM s
  given: [{s: [{a: 86400000001999, b: 86400000, c: {at: [86400]}}, {a: -1, b: "1.5"}]}]
  expect:
    o:
      - {a: "1970-01-02T00:00:00.000001Z", b: "1970-01-02T00:00:00Z", c: "1970-01-02T00:00:00Z"}
      - {a: "1969-12-31T23:59:59.999999Z", b: "1970-01-01T00:00:00.0015Z"}

- name: a table's column has its own epoch unit too
  sql: |
    CREATE TABLE t (a TIMESTAMP, b TIMESTAMP EPOCH_UNIT 'ns') WITH (epoch_unit = 's');
    CREATE TABLE o AS SELECT a = b AS same FROM t
  given: [{t: [{a: 2, b: 2000000000}]}]
  expect: {o: [{same: true}]}

- name: only a time has an epoch unit
  sql: CREATE STREAM s (n BIGINT EPOCH_UNIT 'ms')
  refused: EPOCH_UNIT is about a TIMESTAMP

- name: an unknown epoch unit is refused with the known ones
  sql: CREATE STREAM s (at TIMESTAMP EPOCH_UNIT 'days')
  refused: "'s' or 'ms' or 'us' or 'ns'"

- name: a boolean may be 0 or 1, and no other number
  sql: |
    CREATE STREAM s (b BOOLEAN);
    CREATE STREAM o AS SELECT b FROM s
  given: [{s: [{b: 0}, {b: 1}, {b: 2}, {b: -1}]}]
  expect: {o: [{b: false}, {b: true}]}
  problems: 2

- name: the ends of the calendar stand for the infinities
  sql: |
    CREATE STREAM s (t TIMESTAMP, d DATE);
    CREATE STREAM o AS SELECT t, d FROM s
  given: [{s: [{t: infinity, d: infinity}, {t: -infinity, d: -Infinity}]}]
  expect: {o: [{t: "9999-12-31T23:59:59.999999Z", d: "9999-12-31"}, {t: "0001-01-01T00:00:00Z", d: "0001-01-01"}]}

- name: half of a surrogate pair costs no record, wherever it stands
  sql: |
    CREATE STREAM s (id VARCHAR PRIMARY KEY, t VARCHAR, a VARCHAR[], j JSON);
    CREATE STREAM o (PRIMARY KEY (id)) AS SELECT id, t, a, j ->> 'k' AS k FROM s
  given:
    - s: |
        {"id":"1","other":"cut \ud83d","\udc00":1}
        {"id":"2","t":"\ud83d\ud83d\ude00\\ud83d","a":["\uDE00x"],"j":{"k":"\ud83d"}}
        {"id":"\ud83d"}
        {"$delete":{"id":"\ud83d"}}
  expect: {o: [{id: "1"}, {id: "2", t: "\ufffd😀\\ud83d", a: ["\ufffdx"], k: "\ufffd"}]}
