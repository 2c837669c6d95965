"""Traces and metrics that follow the OpenTelemetry GenAI semantic conventions, version 1.41.1.

The conventions are not yet stable, so every name that they define is in this package.
"""
