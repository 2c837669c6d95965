"""Parsing and validation of the YAML and JSON that users write."""
