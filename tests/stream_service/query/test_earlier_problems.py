"""The problem records of a transform's earlier deployments stay within reach."""

import pytest

from stream_service.catalog.access import Access
from tests.support.kafka import Kafka
from tests.support.pipeline import NUMBERS, sql_file

pytestmark = pytest.mark.broker

LATEST = "CREATE STREAM latest (PRIMARY KEY (n)) AS SELECT n FROM {}"


async def test_a_rebuild_leaves_the_only_copy_listed(weir, cli, monkeypatch):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + LATEST.format("numbers"))
    await kafka.produce("numbers", [b"first"])
    await weir.wait()
    assert not (await weir.problems("latest")).notes
    await kafka.expire("numbers", before=1)
    # The deployment between the two has none.
    for _ in range(2):
        await weir.deploy(sql=LATEST.format("numbers"), rebuild=True)
        await weir.wait()
    await kafka.produce("numbers", [b"second"])
    await weir.wait()

    monkeypatch.setenv("WEIR_HOME", str(weir.settings.home))
    monkeypatch.setenv("WEIR_KAFKA", weir.settings.kafka)
    own = await cli("problems", "latest", "--format", "jsonl")
    assert [row["value"] for row in own.rows] == ["second"]
    assert "1 earlier deployment(s) have problem records too. `weir problems latest --all`" in own.err
    every = await cli("problems", "latest", "--all", "--format", "jsonl")
    assert [row["value"] for row in every.rows] == ["first", "second"]
    assert "deployed" in (await cli("problems", "latest", "--all")).out


async def test_a_token_is_told_nothing_of_those_from_another_space(weir, tmp_path):
    hidden = "CREATE STREAM hidden (n INT) WITH (space = 'hr');"
    await weir.deploy(sql_file(tmp_path, "fill", LATEST.format("hidden")), sql=NUMBERS + hidden)
    await Kafka(weir).produce("hidden", [b"private"])
    await weir.wait()
    await weir.deploy(sql_file(tmp_path, "fill", LATEST.format("numbers")), rebuild=True)
    assert [row["value"] for row in await weir.problems("fill", earlier=True)] == ["private"]
    narrow = weir.seen_by(Access(role="read", spaces=frozenset({"default"})))
    assert (await narrow.problems("fill", earlier=True), (await narrow.problems("fill")).notes) == ([], ())
