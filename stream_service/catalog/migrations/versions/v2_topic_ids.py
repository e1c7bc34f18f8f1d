"""The stored models gain fields, such as topics' ids. Their defaults fit version 1, whose Weir can't read them."""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """The tables stay as they are."""
