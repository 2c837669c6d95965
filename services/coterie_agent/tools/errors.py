"""Classifies a tool's exceptions by whether its side effect may have occurred."""

import re
from collections.abc import Iterator

from coterie.tools import ToolError
from coterie.v1 import run_pb2 as pb

# Matched by name, since each HTTP, mail and database library defines its own classes.
_CONNECTION_LOSS_CLASSES = re.compile(
    r"Connection(Reset|Aborted|Closed|Lost|DoesNotExist)|BrokenPipe|Disconnect|IncompleteRead"
    r"|BadStatusLine|ProtocolError|^(Read|Write)Error$|PayloadError|SSL(EOF|Syscall)Error|^EOFError$"
)
# These also wrap a failure to connect, before which nothing was sent.
_CONNECTION_ERROR_CLASSES = re.compile(r"Connection(Error|Failure)|ClientOSError")
_CONNECT_FAILURE_CLASSES = re.compile(
    r"ConnectionRefused|^ConnectError$|ClientConnector|NewConnection|^gaierror$|CertVerification"
)
# Database drivers and gRPC use one class for many causes.
_GENERIC_CLASSES = re.compile(r"^(Operational|Interface|Rpc)Error$")
_CONNECTION_LOSS_MESSAGES = re.compile(
    r"lost connection|connection (reset|is lost|has been closed)|closed the connection"
    r"|socket closed|server has gone away|deadline.exceeded",
    re.IGNORECASE,
)
# A gateway returns these after it has forwarded the request.
_GATEWAY_STATUSES = (502, 504)


class OutcomeUnknownError(Exception):
    """A call that is not repeatable has no usable result, and may have taken effect."""

    def __init__(
        self, message: str, kind: "pb.FailureKind.ValueType" = pb.FAILURE_KIND_TIMEOUT
    ) -> None:
        super().__init__(message)
        self.kind = kind


class UnusableResultError(Exception):
    """A tool ran to completion, but its result cannot be delivered."""


def is_timeout(error: BaseException) -> bool:
    return any("Timeout" in name for cause in _iter_causes(error) for name in _get_names(cause))


def is_connection_loss(error: BaseException) -> bool:
    """Whether a connection broke after a request may have been sent on it."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_connection_loss, error.exceptions))
    causes = list(_iter_causes(error))
    has_connect_failure = any(_matches_class(cause, _CONNECT_FAILURE_CLASSES) for cause in causes)
    return any(
        _matches_class(cause, _CONNECTION_LOSS_CLASSES)
        or (_matches_class(cause, _CONNECTION_ERROR_CLASSES) and not has_connect_failure)
        or (
            _matches_class(cause, _GENERIC_CLASSES) and _CONNECTION_LOSS_MESSAGES.search(str(cause))
        )
        or _has_gateway_status(cause)
        for cause in causes
    )


def _iter_causes(error: BaseException) -> Iterator[BaseException]:
    """Stop at a `ToolError`, with which the tool's author states that the call failed."""
    pending, seen_ids = [error], set()
    while pending:
        cause = pending.pop()
        if id(cause) not in seen_ids and not isinstance(cause, ToolError):
            seen_ids.add(id(cause))
            yield cause
            pending += filter(None, [cause.__cause__, cause.__context__])
            pending += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()


def _get_names(error: BaseException) -> list[str]:
    return [error_class.__name__ for error_class in type(error).__mro__]


def _matches_class(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, _get_names(error)))


def _has_gateway_status(error: BaseException) -> bool:
    """Reads the attributes of httpx, requests, aiohttp and urllib."""
    return any(
        getattr(source, name, None) in _GATEWAY_STATUSES
        for source in (error, getattr(error, "response", None))
        for name in ("status", "status_code")
    )
