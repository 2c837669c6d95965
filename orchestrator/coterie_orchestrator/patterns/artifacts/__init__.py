"""Extracts files from the fenced code blocks of a reply, and tracks their revisions."""
