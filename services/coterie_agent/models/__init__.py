"""Model clients: neutral messages, one adapter for each API, and fallbacks between models."""

from coterie_agent.models.budget import InsufficientBudgetError
from coterie_agent.models.chain import ModelChain
from coterie_agent.models.client import ModelClient
from coterie_agent.models.errors import ModelError
from coterie_agent.models.http_client import preload_http_client
from coterie_agent.models.pricing import load_price_snapshot
from coterie_agent.models.request import ModelCompletion, ModelRequest, ToolSchema

__all__ = [
    "InsufficientBudgetError",
    "ModelChain",
    "ModelClient",
    "ModelCompletion",
    "ModelError",
    "ModelRequest",
    "ToolSchema",
    "preload_dependencies",
]


def preload_dependencies() -> None:
    """Load the modules and prices that the first request needs, so forked agents share them."""
    preload_http_client()
    load_price_snapshot()
