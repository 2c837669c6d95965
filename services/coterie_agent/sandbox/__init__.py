"""Runs untrusted Python code in a bubblewrap sandbox."""
