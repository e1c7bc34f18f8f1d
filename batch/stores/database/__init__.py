"""A database's tables, through SQLAlchemy, which is slow to import."""
