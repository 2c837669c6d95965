"""Backends execute an agent's turns, with either a model or a handler.

A backend derives its state from `TurnRequest.history`, so resuming an interrupted turn takes the
same code path as starting a new one.
"""

from coterie._internal.telemetry import spans
from coterie.v1.agent_pb2 import TurnRequest
from coterie_agent.backends.base import TurnBackend
from coterie_agent.backends.handler import HandlerBackend
from coterie_agent.backends.model import ModelBackend
from coterie_agent.loaded_agent import LoadedAgent
from coterie_agent.response_stream import TurnResponseStream


def create_backend(
    agent: LoadedAgent, request: TurnRequest, responses: TurnResponseStream, span: spans.Span
) -> TurnBackend:
    backend_class = ModelBackend if agent.models else HandlerBackend
    return backend_class(agent, request, responses, span)
