"""The timeouts of a graceful shutdown. Each exceeds that of the step that it waits for."""

SIDE_EFFECT_GRACE_SECONDS = 25
"""How long a tool call with side effects may continue after a stop request."""
DRAIN_TIMEOUT_SECONDS = SIDE_EFFECT_GRACE_SECONDS + 2
"""Also covers sending the call's result and committing it to the journal."""
EXIT_TIMEOUT_SECONDS = 3
"""How long a drained service may take to flush telemetry and exit."""
STOP_TIMEOUT_SECONDS = DRAIN_TIMEOUT_SECONDS + EXIT_TIMEOUT_SECONDS
"""The time from a stop request until the service is killed."""

DUPLICATE_SIGNAL_SECONDS = 0.1
"""Signals within this interval count as one: `timeout` signals a process, and then its group."""
