"""Coterie runs a team of model agents on a task, each agent as its own service."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coterie.client import AsyncClient, Client
    from coterie.errors import CoterieError
    from coterie.tools import ToolContext, ToolError, tool

__all__ = ["AsyncClient", "Client", "CoterieError", "ToolContext", "ToolError", "tool"]

_MODULES_BY_EXPORT = {"AsyncClient": "client", "Client": "client", "CoterieError": "errors"}


def __getattr__(name: str) -> object:
    # Imported lazily, to keep the start-up of the CLI fast.
    if name not in __all__:
        raise AttributeError(f"module 'coterie' has no attribute {name!r}")
    return getattr(import_module(f"coterie.{_MODULES_BY_EXPORT.get(name, 'tools')}"), name)
