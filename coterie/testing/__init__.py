"""`ScriptedModel` and its reply types, for testing a team without a real model."""

from coterie.testing.replies import Broken, Call, Chunks, Held, HttpError, Reply, Say, chunk
from coterie.testing.requests import Request
from coterie.testing.scripted_model import ScriptedModel

__all__ = [
    "Broken",
    "Call",
    "Chunks",
    "Held",
    "HttpError",
    "Reply",
    "Request",
    "Say",
    "ScriptedModel",
    "chunk",
]
