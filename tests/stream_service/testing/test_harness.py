"""`weir test` and the pytest plugin, as users meet them."""

import asyncio
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from stream_service.cli import app
from tests.support.kafka import Kafka

pytestmark = pytest.mark.broker

CASE = """
- name: {name}
  sql: |
    CREATE STREAM numbers (n INT) WITH (topic = '{topic}');
    CREATE STREAM doubled AS SELECT 2 * n AS n FROM numbers
  given:
    - numbers: [{{n: 21}}]
  expect:
    doubled: [{{n: {n}}}]
"""

USERS_TEST = """
import pytest

@pytest.mark.asyncio
async def test_doubling(weir):
    await weir.deploy(sql="CREATE STREAM a (n INT); CREATE STREAM b AS SELECT 2 * n AS n FROM a")
    await weir.publish("a", [{"n": 21}])
    assert list(await weir.query("b", wait=True)) == [{"n": 42}]
"""


def cases(topic="numbers"):
    return CASE.format(name="right", n=42, topic=topic) + CASE.format(name="wrong", n=43, topic=topic)


@pytest.mark.parametrize("flags", [[], ["--live"]], ids=["in memory", "live"])
async def test_weir_test_reports_and_leaves_real_topics_alone(idle, tmp_path, flags):
    kafka = Kafka(idle)
    await kafka.create("real")
    await kafka.produce("real", [{"n": 7}])
    (tmp_path / "doubled.test.yaml").write_text(cases(kafka.topic("real")))
    words = ["test", str(tmp_path), "--junit", str(tmp_path / "out" / "junit.xml"), *flags]
    ran = await asyncio.to_thread(CliRunner().invoke, app, words, env={"WEIR_KAFKA": kafka.address})

    assert (ran.exit_code, ran.stdout.splitlines()[-1]) == (1, "1 passed, 1 failed")
    reported = ElementTree.parse(tmp_path / "out" / "junit.xml").iter("testcase")
    assert {case.get("name"): len(case.findall("failure")) for case in reported} == {"right": 0, "wrong": 1}
    assert await kafka.rows("real") == [{"n": 7}]
    async with kafka.admin() as admin:
        assert [topic for topic in await admin.list_topics() if kafka.topic("real") in topic] == [kafka.topic("real")]


def test_the_plugin_collects_cases_and_lends_a_workspace(pytester, monkeypatch, weir_kafka):
    monkeypatch.setenv("WEIR_KAFKA", weir_kafka)
    pytester.makefile(".test.yaml", doubled=cases())
    pytester.makepyfile(USERS_TEST)
    result = pytester.runpytest_subprocess("--weir-live", timeout=300)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*doubled has other rows than expected*"])
