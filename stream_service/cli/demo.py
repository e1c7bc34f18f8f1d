"""`weir demo`: the examples, run as a user would run them."""

from __future__ import annotations

import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

from stream_service.cli.output import Format, print_rows, say
from stream_service.cli.session import ProgressBar
from stream_service.cli.watch import NodeDisplay
from stream_service.ingest.inputs import File
from stream_service.settings import Settings
from stream_service.worker import Worker
from stream_service.workspace import Workspace

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the examples inside the package; a checkout has them beside it.
EXAMPLES = next(folder for folder in (_PACKAGE / "examples", _PACKAGE.parent / "sql") if folder.is_dir())


async def run_demo() -> None:
    say("Starting Apache Kafka and a worker in a temporary workspace…")
    with TemporaryDirectory(prefix="weir-demo-") as home, ProgressBar() as bar:
        settings = Settings(Path(home))
        async with Worker(settings, on_download=bar.download), Workspace(settings, timeout=120) as workspace:
            for example in (_flights, _phones, _weather, _shop, _airports, _loyalty, _sales):
                await example(_Narrator(workspace))
    print("\nThe workspace is gone. To go on, run `weir serve`, and these commands beside it.")


async def _flights(weir: _Narrator) -> None:
    weir.introduce("One statement turns each flight into a departure and an arrival.", "flights/flight_events.sql")
    await weir.deploy("flights")
    await weir.publish("flights", "flights/flights.csv", null="NA")
    await weir.query("SELECT * FROM flight_events ORDER BY flight_id, happened_at LIMIT 6")
    await weir.query(
        "SELECT kind, COUNT(*) AS events, MAX(delay) AS worst_delay FROM flight_events GROUP BY kind ORDER BY kind"
    )
    weir.introduce("A broken record is set aside with its reason, and costs its neighbours nothing.")
    await weir.publish("flights", "flights/broken.jsonl", raw=True)
    await weir.problems("flight_events")


async def _phones(weir: _Narrator) -> None:
    weir.introduce("With a key, the target follows the source's current rows.", "phones/normalize_phones.sql")
    await weir.deploy("phones")
    await weir.publish("contacts", "phones/contacts.csv")
    await weir.query("phones")
    weir.introduce("One contact changes a number and drops another, and one contact is deleted.")
    await weir.publish("contacts", "phones/changes.jsonl")
    await weir.query("phones", changes=True)


async def _weather(weir: _Narrator) -> None:
    weir.introduce("A join gives the same rows whichever side arrives first.", "weather/flight_weather.sql")
    await weir.deploy("weather")
    await weir.publish("weather", "weather/weather.csv", null="NA")
    await weir.query("SELECT * FROM flight_weather ORDER BY dep_delay DESC LIMIT 5")


async def _shop(weir: _Narrator) -> None:
    weir.introduce("Joins and a GROUP BY give totals that are always current.", "shop/category_revenue.sql")
    weir.introduce("So does a ranking.", "shop/top_shoppers.sql")
    await weir.deploy("shop")
    for stream in ("shoppers", "articles", "purchases", "purchase_items"):
        await weir.publish(stream, f"shop/{stream}.csv")
    results = ("SELECT * FROM category_revenue ORDER BY category", "SELECT * FROM top_shoppers ORDER BY place")
    for query in results:
        await weir.query(query)
    weir.introduce("The saw cost 25.00, not 250.00, and a yo-yo is a toy. Both results follow.")
    await weir.publish("purchase_items", "shop/corrected_items.csv")
    await weir.publish("articles", "shop/corrected_articles.csv")
    for query in results:
        await weir.query(query)


async def _airports(weir: _Narrator) -> None:
    weir.introduce("A window's rows are written once, when event time has passed it.", "airports/busiest_airports.sql")
    await weir.deploy("airports")
    await weir.publish("departures", "flights/flights.csv", null="NA")
    await weir.query("SELECT * FROM busiest_airports ORDER BY hour, place LIMIT 6")


async def _loyalty(weir: _Narrator) -> None:
    weir.introduce("A batch transform is a graph of nodes over tables.", "loyalty/partner_liability.yaml")
    await weir.deploy("loyalty")
    for table in ("partners", "journals", "ledger"):
        await weir.load(table, f"loyalty/{table}.csv")
    await weir.run("partner_liability")
    await weir.query("partners")


async def _sales(weir: _Narrator) -> None:
    weir.introduce("The whole path: events, with a lookup, go into a table.", "sales/record_sales.sql")
    weir.introduce("A batch transform rolls that table up.", "sales/daily_sales.sql")
    await weir.deploy("sales")
    await weir.load("products", "sales/products.csv")
    await weir.publish("sale_events", "sales/events.jsonl")
    await weir.run("daily_sales", upstream=True)
    weir.introduce("One sale comes and one is withdrawn. The run recomputes only their days.")
    await weir.publish("sale_events", "sales/later.jsonl")
    await weir.run("daily_sales", upstream=True)
    await weir.query("daily_sales")


class _Narrator:
    """Prints each command, and does what it would."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def introduce(self, text: str, sql_file: str | None = None) -> None:
        print(f"\n== {text}")
        if sql_file:
            print(f"\n{indent((EXAMPLES / sql_file).read_text(encoding='utf-8').strip(), '    ')}")

    async def deploy(self, *paths: str) -> None:
        self._command("deploy", *(f"sql/{path}" for path in paths))
        print_rows(await self._workspace.deploy(*(EXAMPLES / path for path in paths)), Format.TABLE)

    async def publish(self, stream: str, file: str, null: str | None = None, raw: bool = False) -> None:
        self._command("publish", stream, f"sql/{file}", *(["--null", null] if null else []), *(["--raw"] * raw))
        count = await self._workspace.publish(stream, File(EXAMPLES / file, null), raw=raw)
        print(f"Published {count:,} record(s) to {stream}.")

    async def load(self, table: str, file: str) -> None:
        self._command("load", table, f"sql/{file}")
        loaded = await self._workspace.load(table, EXAMPLES / file)
        print(f"Loaded {loaded.rows:,} row(s) into {table}: {loaded.written}.")

    async def run(self, transform: str, upstream: bool = False) -> None:
        self._command("run", transform, *["--upstream"] * upstream)
        with NodeDisplay() as display:
            run = await self._workspace.run(transform, upstream=upstream, watch=display)
        print(f"The run was {run.mode}: {run.reason}. It wrote {run.rows_written:,} row(s).")

    async def query(self, query: str, changes: bool = False) -> None:
        self._command("query", query, "--wait", *(["--changes"] * changes))
        print_rows(await self._workspace.query(query, wait=True, changes=changes), Format.TABLE)

    async def problems(self, transform: str) -> None:
        await self._workspace.wait()
        self._command("problems", transform)
        print_rows((await self._workspace.problems(transform)).only("offset", "reason"), Format.TABLE)

    @staticmethod
    def _command(*words: str) -> None:
        print(f"\n$ weir {shlex.join(words)}", flush=True)
