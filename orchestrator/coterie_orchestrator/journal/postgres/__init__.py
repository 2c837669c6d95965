"""The journal store in PostgreSQL."""
