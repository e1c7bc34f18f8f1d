"""Commands about a worker: serve, console and demo."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Annotated, Literal

import typer

from stream_service.cli.output import say
from stream_service.cli.session import ProgressBar, in_workspace


def serve(
    host: Annotated[str, typer.Option(help="The address of the API and the console; 0.0.0.0 is all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Their port; 0 picks a free one.")] = 0,
    log_format: Annotated[Literal["text", "json"], typer.Option(help="How to write the log, on stderr.")] = "text",
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many worker processes to run.")] = 1,
    sibling: Annotated[bool, typer.Option("--sibling", hidden=True)] = False,
) -> None:
    """Run a worker, the HTTP API and the console, and the local Kafka unless WEIR_KAFKA is set.

    It picks up deploys and deletes as they happen. Workers share the partitions between them, and each uses about
    one core.
    """
    from stream_service.worker import Worker
    from stream_service.worker.process import keep_freed_memory
    from stream_service.worker.siblings import siblings, until_stdin_closes
    from stream_service.workspace import Workspace

    async def work() -> None:
        with ProgressBar() as bar:
            async with Worker(host=host, port=port, on_download=bar.download) as worker:
                gc.freeze()
                site = worker.site
                assert site
                # Whoever reads a server's collected output mustn't become its admin.
                way_in = f"{site.url}/  with a link from `weir console`"
                if sys.stdout.isatty():
                    async with Workspace(worker.settings) as workspace:
                        way_in = f"{await workspace.console(site.url)}  (once; `weir console` prints another link)"
                print(f"ready  kafka {worker.kafka}  health {site.url}/healthz\nsign in at {way_in}", flush=True)
                try:
                    async with siblings(workers - 1, ["--log-format", log_format]):
                        await asyncio.Event().wait()
                finally:
                    logging.getLogger("weir").info("Stopping.", extra={"event": "stopping"})

    async def work_as_sibling() -> None:
        async with Worker():
            gc.freeze()
            await until_stdin_closes()

    _start_log(log_format)
    keep_freed_memory()
    _until_signalled(work_as_sibling() if sibling else work())


def console(
    url: Annotated[str | None, typer.Option(help="Where browsers reach the console. By default, a worker's.")] = None,
) -> None:
    """Print a link that signs one browser in to the console, as an admin."""
    print(in_workspace(lambda workspace: workspace.console(url)))
    say("It works once, within 15 minutes.")


def demo() -> None:
    """Run the examples end to end, in a temporary workspace."""
    from stream_service.cli.demo import run_demo

    if not _until_signalled(run_demo()):
        raise typer.Exit(130)


def _start_log(form: str) -> None:
    from pythonjsonlogger.json import JsonFormatter

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", level=logging.ERROR)
    logging.getLogger("weir").setLevel(logging.INFO)
    if form == "json":
        formatter = JsonFormatter(["levelname", "message"], rename_fields={"levelname": "level"}, timestamp="time")
        logging.getLogger().handlers[0].setFormatter(formatter)


def _until_signalled(work: Coroutine[None, None, None]) -> bool:
    """A signal cancels the work once, so that it cleans up. Says whether it finished by itself."""

    async def run() -> bool:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    return asyncio.run(run())
