"""The way into the console."""

from __future__ import annotations

import socket
from urllib.parse import urlsplit

from stream_service.catalog.catalog import Catalog
from transform_core.errors import Refused, Unavailable


def sign_in_link(url: str | None, catalog: Catalog) -> str:
    """Without a URL, to a worker on this machine, or else to any."""
    if url is not None and urlsplit(url).scheme not in ("http", "https"):
        raise Refused("the console's URL starts with http:// or https://.")
    return catalog.tokens.sign_in_link(url or _worker_url(catalog))


def _worker_url(catalog: Catalog) -> str:
    here = socket.gethostname()
    for worker in sorted(catalog.workers(), key=lambda worker: worker.host != here):
        if worker.url:
            return (
                f"http://{worker.host}:{worker.port}"
                if worker.is_on_all_addresses and worker.host != here
                else worker.url
            )
    raise Unavailable("no worker is serving the console.", "Start `weir serve`.")
