"""Scores teams' answers on a real model. docs/quality.md has the method and the results."""
