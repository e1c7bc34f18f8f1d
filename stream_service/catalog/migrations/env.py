"""Alembic's entry point. It runs in the transaction that `database._migrate` holds."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="weir_version")
context.run_migrations()
