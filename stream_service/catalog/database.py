"""The catalog's database: opening it, bringing it up to date, and its transactions."""

from __future__ import annotations

import re
import socket
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from stream_service.catalog.sqlite_writer import LOCK_SECONDS, SqliteWriter, Statement
from stream_service.catalog.tables import VERSION
from stream_service.settings import Settings
from transform_core.errors import Refused, Unavailable

Change = sa.Insert | sa.Update | sa.Delete

_MIGRATION_LOCK = 0x77656972


class Database:
    """It is opened when it is first used.

    One from an earlier Weir is read as it is, and migrated by the first write. So a new Weir can look at a workspace
    while the old one still runs it.
    """

    def __init__(self, settings: Settings) -> None:
        self._url = _catalog_url(settings)
        self._engine: sa.Engine | None = None
        self._is_current = False
        self._opening = threading.Lock()
        self._sqlite = SqliteWriter(self._url.database or "") if self._url.get_backend_name() == "sqlite" else None

    @property
    def identity(self) -> str:
        """A short text that tells it from other catalogs, also before it exists."""
        host = self._url.host or socket.gethostname()
        return sha256(f"{host} {self._url.port} {self._url.database}".encode()).hexdigest()[:10]

    @property
    def is_absent(self) -> bool:
        """Whether opening it would create a file."""
        return self._engine is None and self._sqlite is not None and not Path(self._url.database or "").exists()

    @property
    def is_current(self) -> bool:
        """Whether it has the tables of this version. An earlier one's is migrated at the first write."""
        if not self._is_current and not self.is_absent:
            with self.reading() as connection:
                self._is_current = _version(connection) == VERSION
        return self._is_current

    def engine(self, to_write: bool = False) -> sa.Engine:
        with self._opening:
            if self._engine is None:
                engine = _create_engine(self._url)
                with _transaction(engine) as connection:
                    version = _version(connection)
                if version is None:
                    _migrate(engine)
                self._engine, self._is_current = engine, version in (None, VERSION)
            if to_write and not self._is_current:
                _migrate(self._engine)
                self._is_current = True
            return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()
        if self._sqlite:
            self._sqlite.close()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with _transaction(self.engine()) as connection:
            yield connection

    def write(self, first: Change, *rest: Change) -> bool:
        """Makes the changes in one transaction. If the first touches no row, it makes none, and gives False."""
        engine = self.engine(to_write=True)
        if self._sqlite:
            with explained(engine):
                return self._sqlite.write([_compiled(change, engine.dialect) for change in (first, *rest)])
        with _transaction(engine) as connection:
            if not connection.execute(first, execution_options={"preserve_rowcount": True}).rowcount:
                return False
            for change in rest:
                connection.execute(change)
        return True

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """One that can say what happens on a conflict."""
        return sqlite.insert(table) if self._sqlite else postgresql.insert(table)

    def upsert(self, table: sa.Table, **values: object) -> Change:
        return self.insert(table).values(values).on_conflict_do_update(index_elements=table.primary_key, set_=values)


def _catalog_url(settings: Settings) -> sa.URL:
    if settings.catalog is None:
        return sa.URL.create("sqlite", database=str(settings.home / "catalog.db"))
    try:
        url = sa.make_url(settings.catalog)
        url.get_dialect()
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgresql"):
        way_out = "Use postgresql://user:password@host/database, or sqlite:///path."
        raise Refused("WEIR_CATALOG isn't the URL of a PostgreSQL or SQLite database.", way_out)
    # The rest of such a password would pass for the host or the database, which messages name.
    if url.password is not None and re.search(r"://[^:]*:.*@.*@", settings.catalog):
        raise Refused("WEIR_CATALOG has an @ in its password, or after it.", "Write that as %40.")
    return url.set(drivername="postgresql+psycopg") if url.drivername == "postgresql" else url


def _create_engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() == "sqlite":
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
        return sa.create_engine(url, connect_args={"timeout": LOCK_SECONDS})
    try:
        # A frozen worker mustn't keep its locks.
        arguments = {"connect_timeout": 5, "options": "-c idle_in_transaction_session_timeout=10s"}
        return sa.create_engine(url, connect_args=arguments, pool_pre_ping=True)
    except ImportError:
        raise Unavailable("PostgreSQL's driver isn't installed.", "Install Weir with its [postgres] extra.") from None


@contextmanager
def _transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    with explained(engine), engine.begin() as connection:
        yield connection


@contextmanager
def explained(engine: sa.Engine) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        # The query string could hold a password too.
        shown = engine.url.set(query={}).render_as_string(hide_password=True)
        cause = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
        raise Unavailable(f"the catalog at {shown} can't be used: {cause}") from None


def _compiled(change: Change, dialect: sa.Dialect) -> Statement:
    """With its values as the driver takes them."""
    compiled = change.compile(dialect=dialect)
    values, parameters = compiled.params, []
    for name in compiled.positiontup or ():
        convert = compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect)
        parameters.append(convert(values[name]) if convert else values[name])
    return str(compiled), parameters


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("weir_version"):
        return None
    version: str | None = connection.scalar(sa.text("SELECT version_num FROM weir_version"))
    if version and int(version) > int(VERSION):
        raise Refused(f"the catalog has version {version}, and this Weir knows up to {VERSION}.", "Upgrade Weir.")
    return version


def _migrate(engine: sa.Engine) -> None:
    # Alembic is slow to import, and is needed once.
    from alembic import command
    from alembic.config import Config

    # Several processes may start at once, and take turns.
    lock = "BEGIN IMMEDIATE" if engine.dialect.name == "sqlite" else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
    with _transaction(engine) as connection:
        connection.exec_driver_sql(lock)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "stream_service.catalog:migrations")
        command.upgrade(config, "head")
