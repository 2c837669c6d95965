"""The per-turn state and failure reporting that all backends share."""

from abc import ABC, abstractmethod

from coterie._internal.telemetry import spans
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import TurnRequest
from coterie_agent.loaded_agent import LoadedAgent
from coterie_agent.models import ModelError
from coterie_agent.response_stream import TurnResponseStream
from coterie_agent.tools.errors import OutcomeUnknownError
from coterie_agent.tools.executor import ToolExecutor


class TurnBackend(ABC):
    """Executes one `TurnRequest`, and sends the resulting events to `responses`."""

    def __init__(
        self,
        agent: LoadedAgent,
        request: TurnRequest,
        responses: TurnResponseStream,
        span: spans.Span,
    ) -> None:
        self._agent, self._request, self._responses, self._span = agent, request, responses, span
        self._history = list(request.history)
        self._tool_executor = ToolExecutor(agent.tools, request, span)

    async def execute_turn(self) -> None:
        try:
            await self._produce_reply()
        except ModelError as error:
            await self.fail_turn(error.failure)
        except OutcomeUnknownError as error:
            await self.fail_turn(pb.Failure(kind=error.kind, message=str(error)))

    async def fail_turn(self, failure: pb.Failure, *preceding_events: pb.Event) -> None:
        self._agent.redactor.redact_message(failure)
        self._span.record_failure(failure)
        await self._responses.send_events(*preceding_events, pb.Event(turn_failed=failure))

    @abstractmethod
    async def _produce_reply(self) -> None:
        """Run until the turn finishes, fails, pauses or exhausts the run's budget."""
