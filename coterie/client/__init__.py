"""Python clients of the orchestrator."""

from coterie.client.asynchronous import DEFAULT_SERVER, AsyncClient
from coterie.client.blocking import Client

__all__ = ["DEFAULT_SERVER", "AsyncClient", "Client"]
