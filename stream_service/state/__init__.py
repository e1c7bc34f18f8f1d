"""Where operators keep their state, and how typed rows are written there."""
