"""Determines whether a failed MCP call may have run. The SDK's errors omit the HTTP status."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

# The SDK also uses these codes for a gateway's HTTP error and for an unparsable response.
_OUTCOME_UNKNOWN_CODES = (types.INTERNAL_ERROR, types.PARSE_ERROR, types.REQUEST_TIMEOUT)
# Servers differ in the status for an unknown session, so any 4xx but these may mean that.
_SESSION_INDEPENDENT_STATUSES = (
    HTTPStatus.FORBIDDEN,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.TOO_MANY_REQUESTS,
)

_current_delivery: ContextVar["Delivery | None"] = ContextVar("mcp_delivery", default=None)


class Delivery:
    """The HTTP responses to one call: none over stdio, and several if the server requests input."""

    def __init__(self) -> None:
        self.responses: list[httpx2.Response] = []

    @contextmanager
    def record_responses(self) -> Iterator[None]:
        """The SDK sends each request in a copy of its caller's context."""
        token = _current_delivery.set(self)
        try:
            yield
        finally:
            _current_delivery.reset(token)

    def get_rejection_status(self) -> int | None:
        """Return the last status if all are 4xx, which means that the call did not run."""
        is_rejected = self.responses and all(r.is_client_error for r in self.responses)
        return self.responses[-1].status_code if is_rejected else None

    def is_unsent(self, error: MCPError) -> bool:
        # Resuming the response stream of a call that is running can also fail to connect.
        failed_to_connect = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        return failed_to_connect and all(response.is_client_error for response in self.responses)

    def needs_handshake(self) -> bool:
        """Whether the server may have lost the session, or have changed its protocol revision."""
        return self.get_rejection_status() not in (None, *_SESSION_INDEPENDENT_STATUSES)

    def has_session(self) -> bool:
        return any("mcp-session-id" in response.request.headers for response in self.responses)

    def may_have_run(self, error: MCPError) -> bool:
        if isinstance(error, ConnectionClosedError):
            return not self.is_unsent(error)
        if any(response.is_server_error for response in self.responses):
            return True
        return error.code in _OUTCOME_UNKNOWN_CODES and not self.get_rejection_status()


async def record_response(response: httpx2.Response) -> None:
    """An HTTP client's response hook, which adds a `tools/call` response to its `Delivery`."""
    delivery, request = _current_delivery.get(), response.request
    if not delivery or request.method != "POST" or response.is_redirect:
        return
    if json.loads(await request.aread()).get("method") == "tools/call":
        delivery.responses.append(response)
