"""The journal store in SQLite."""
