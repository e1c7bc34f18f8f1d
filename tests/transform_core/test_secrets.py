"""SECRET and HMAC: right, and nowhere to be found afterwards."""

import hashlib
import hmac

import pytest

from tests.support.running import compiled, run
from transform_core.errors import Refused, Unavailable

KEY = "pepper-é-1f9c"
PEOPLE = "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR);"
MASKED = "CREATE TABLE masked (PRIMARY KEY (id)) AS SELECT id, HMAC(email, SECRET('key')) AS mask FROM people"


def signed(text, key=KEY, algorithm="sha256"):
    return hmac.new(key.encode(), text.encode(), algorithm).hexdigest()


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("WEIR_SECRET_KEY", KEY)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("HMAC(t, SECRET('KEY'))", signed("ann")),
        ("HMAC(SECRET('KEY'), t)", signed("ann")),
        ("HMAC(t, SECRET('KEY'), 'SHA512')", signed("ann", algorithm="sha512")),
        ("SHA256(t || (SECRET('KEY')))", hashlib.sha256(f"ann{KEY}".encode()).hexdigest()),
        ("MD5(CONCAT_WS(':', SECRET('KEY'), t) || t)", hashlib.md5(f"{KEY}:annann".encode()).hexdigest()),
    ],
)
def test_a_hash_takes_a_secret(expression, value):
    rows, _ = run("t VARCHAR", f"SELECT {expression} AS v FROM s", [{"t": "ann"}, {}])
    assert rows == [{"v": value}, {"v": None}]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT SECRET('KEY') AS v FROM s",
        "SELECT t FROM s WHERE SECRET('KEY') LIKE t",
        "SELECT SHA256(LEFT(SECRET('KEY'), 1)) AS v FROM s",
        "SELECT SHA256(CAST(SECRET('KEY') AS INT) || '') AS v FROM s",
        "SELECT SHA256(k) AS v FROM (SELECT SECRET('KEY') AS k FROM s)",
        "SELECT SHA256(SECRET(t)) AS v FROM s",
        "SELECT HMAC(t, t, SECRET('KEY')) AS v FROM s",
        "SELECT weir_secret('KEY') AS v FROM s",
    ],
)
def test_nothing_else_does(query):
    with pytest.raises(Refused) as refusal:
        compiled("t VARCHAR", query)
    assert KEY not in str(refusal.value)


def test_a_problem_record_tells_nothing_of_it():
    _, reasons = run("t VARCHAR", "SELECT SHA256(SECRET('KEY') || CAST(t AS INT)) AS v FROM s", [{"t": "x"}])
    assert "CAST(t AS INT) failed" in reasons[0] and KEY not in reasons[0]


@pytest.mark.parametrize("value", [None, "", "\udcff"])
def test_without_it_no_record_is_evaluated(value, monkeypatch):
    monkeypatch.delenv("WEIR_SECRET_KEY") if value is None else monkeypatch.setenv("WEIR_SECRET_KEY", value)
    with pytest.raises(Unavailable, match="Put it in WEIR_SECRET_KEY"):
        run("t VARCHAR", "SELECT TRY(HMAC(t, SECRET('KEY'))) AS v FROM s", [{"t": "ann"}])


async def test_a_run_stores_it_nowhere(lake, settings, file):
    graph = "nodes:\n  a: {input: people}\n  b: {formula: a, columns: {email: \"HMAC(email, SECRET('KEY'))\"}}\n"
    await lake.deploy(file("g.yaml", graph + "  c: {output: b, to: by_graph}\n"), sql=PEOPLE + MASKED)
    await lake.load("people", [{"id": 1, "email": "ann"}])
    for name in ("masked", "g"):
        await lake.run(name)
    assert await lake.query("masked") == [{"id": 1, "mask": signed("ann")}]
    assert await lake.query("by_graph") == [{"id": 1, "email": signed("ann")}]
    stored = b"".join(path.read_bytes() for path in settings.home.rglob("*") if path.is_file())
    assert b"SECRET('key')" in stored and b"pepper" not in stored


async def test_a_run_is_full_once_it_has_changed(lake, monkeypatch):
    await lake.deploy(sql=PEOPLE + MASKED)
    modes = []
    for number, key in enumerate([KEY, KEY, "other"]):
        monkeypatch.setenv("WEIR_SECRET_KEY", key)
        await lake.load("people", [{"id": number, "email": "ann"}])
        modes.append((await lake.run("masked")).mode)
    assert modes == ["full", "incremental", "full"]
    assert [row["mask"] for row in await lake.query("masked")] == [signed("ann", "other")] * 3


async def test_a_missing_one_is_a_warning_at_deploy_and_stops_a_run(lake, monkeypatch):
    monkeypatch.delenv("WEIR_SECRET_KEY")
    (warning,) = (await lake.deploy(sql=PEOPLE + MASKED)).notes
    assert "WEIR_SECRET_KEY" in warning
    await lake.load("people", [{"id": 1, "email": "ann"}])
    with pytest.raises(Unavailable, match="Put it in WEIR_SECRET_KEY"):
        await lake.run("masked")
    monkeypatch.setenv("WEIR_SECRET_KEY", KEY)
    await lake.run("masked")
    assert await lake.query("masked") == [{"id": 1, "mask": signed("ann")}]


@pytest.mark.parametrize(
    ("sql", "refusal"),
    [
        ("CREATE TABLE t (n INT) WITH (space = '${WEIR_SECRET_KEY}')", "can't hold a secret"),
        # A frame's distance is evaluated at once, and an error would show the hash.
        ("CREATE TABLE o AS SELECT SUM(id) OVER (ROWS MD5(SECRET('KEY'))::INT PRECEDING) AS n FROM people", "written"),
    ],
)
async def test_no_check_reads_it(lake, file, sql, refusal):
    with pytest.raises(Refused, match=refusal):
        await lake.check(file("people.sql", PEOPLE), file("t.sql", sql))


@pytest.mark.parametrize("call", ["SHA256(SECRET('KEY'))", "weir_secret('KEY')"])
async def test_a_query_has_no_secrets(lake, call):
    with pytest.raises(Refused, match=r"has no secrets|does not exist"):
        await lake.query(f"SELECT {call}")


async def test_a_variable_in_text_is_refused_while_it_is_set(lake, monkeypatch):
    sql = PEOPLE + "CREATE TABLE masked AS SELECT SHA256(email || '${SALT}') AS mask FROM people"
    inputs = {"people": [{"id": 1, "email": "ann"}]}
    as_written = [{"mask": hashlib.sha256(b"ann${SALT}").hexdigest()}]
    monkeypatch.setenv("SALT", KEY)
    for attempt in (lake.check(sql=sql), lake.preview(sql=sql, inputs=inputs), lake.deploy(sql=sql)):
        with pytest.raises(Refused, match=r"SECRET\('SALT'\) in a hash or HMAC, and set WEIR_SECRET_SALT"):
            await attempt

    assert (await lake.preview(sql=sql.replace("'${", "'$' || '{"), inputs=inputs)).rows == as_written
    monkeypatch.setenv("WEIR_SECRET_SALT", KEY)
    salted = await lake.preview(sql=sql.replace("'${SALT}'", "SECRET('SALT')"), inputs=inputs)
    assert salted.rows == [{"mask": hashlib.sha256(f"ann{KEY}".encode()).hexdigest()}]
    monkeypatch.delenv("SALT")
    with pytest.raises(Refused, match="SECRET"):
        await lake.check(sql=sql.replace("SALT", "SALT:-none"))
    monkeypatch.delenv("WEIR_SECRET_SALT")
    assert (await lake.preview(sql=sql, inputs=inputs)).rows == as_written
