"""The HTTP transport: the JSON API, its OpenAPI document and reference page, and the console."""

from coterie_orchestrator.transports.http.server import serve_http

__all__ = ["serve_http"]
