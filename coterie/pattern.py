"""The API for writing a custom pattern.

A pattern is `async def name(run: RunContext, settings) -> Outcome`. After a restart it is called
again from the start, and each completed turn returns its stored result. It must therefore be
deterministic: no I/O, no clock, and no dependence on the order in which parallel turns finish.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from coterie.team import Team
from coterie.v1.agent_pb2 import ToolLimits
from coterie.v1.run_pb2 import STOP_REASON_COMPLETED, Failure, File, StopReason, ToolFinished

__all__ = ["Outcome", "Reply", "RunContext", "TurnError"]

ResultT = TypeVar("ResultT")
ReplyT = TypeVar("ReplyT", bound=BaseModel)


@dataclass(frozen=True)
class Reply:
    """The result of a turn."""

    text: str
    """A model's reply. For a handler, its output's `text`, or else the output as JSON."""
    output: dict[str, Any]
    """A handler's output. For a model, `{"text": text}`."""
    tools: Sequence[ToolFinished] = ()
    """The results of the turn's tool calls, in order."""


@dataclass
class Outcome:
    """The result of a run."""

    answer: str = ""
    """The final text for the caller."""
    stop_reason: StopReason.ValueType = STOP_REASON_COMPLETED
    """Also determines the run's state."""
    detail: str = ""
    """An explanation of `stop_reason`."""
    outputs: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, by name."""
    files: Sequence[File] = ()
    """Files from `coterie.tools.make_file`."""
    memory: str = ""
    """Replaces `answer` in a follow-up run's conversation history."""
    failed_turns: Sequence[str] = ()
    """The keys of the turns to retry when the run is resumed."""


class TurnError(Exception):
    """A turn failed after its retries. If uncaught, it fails the run, which can be resumed.

    Attributes:
        turns: The keys of the failed turns. `RunContext.together` can report several.
        kind: A `FAILURE_KIND_*` value from `coterie.v1.run_pb2`.
        last_text: The last reply that failed validation, if any.
        tools: The results of the tool calls that finished before the failure.
    """

    def __init__(
        self,
        turn: str,
        agent: str,
        failure: Failure,
        last_text: str = "",
        tools: Sequence[ToolFinished] = (),
    ) -> None:
        super().__init__(f"agent {agent}: {failure.message}")
        self.turns = [turn]
        self.kind = failure.kind
        self.last_text = last_text
        self.tools = tools


class RunContext(Protocol):
    """The first argument of a pattern."""

    team: Team
    """The team as it was when the run started."""
    task: str
    """The caller's task text."""
    language: str
    """The requested language code in lower case, or an empty string."""
    graph: str
    """The graph sent with the run, as JSON text."""
    draft: Outcome
    """The partial result, which the run ends with if a limit or an error stops it."""

    async def turn(
        self,
        key: str,
        agent: str,
        prompt: str | Mapping[str, Any],
        *,
        params: Mapping[str, Any] | None = None,
        tool_limits: Mapping[str, ToolLimits] | None = None,
        timeout_seconds: float | None = None,
        max_retries: int | None = None,
    ) -> Reply:
        """Execute one turn of an agent, or return its stored result.

        Args:
            key: Identifies the turn. It must be unique in the run and stable across restarts.
            agent: The agent's name in the team.
            prompt: A handler receives a mapping as its inputs, and a string as `{"task": prompt}`.
                A model receives a string unchanged, and a mapping as one section per entry.
            params: Passed to the handler and to tools as `ToolContext.params`.
            tool_limits: Lower limits for the agent's tools, by tool name.
            timeout_seconds: The time limit of one attempt. By default, the agent's.
            max_retries: By default, the agent's.

        Returns:
            The agent's reply.

        Raises:
            TurnError: The turn failed after its retries.
            ValueError: `key` is empty or was already used.
            InvalidInput: The team has no such agent.
        """

    async def typed_turn(
        self,
        key: str,
        agent: str,
        prompt: str,
        reply: type[ReplyT],
        *,
        from_text: Callable[[str], ReplyT] | None = None,
    ) -> ReplyT:
        """Execute a turn with structured output. An invalid reply is sent back with the error.

        Args:
            key: As for `turn`.
            agent: The agent's name in the team.
            prompt: The text that the agent receives.
            reply: The pydantic model that the reply must validate against.
            from_text: Parses a reply that is not JSON. It raises `ValueError` to reject the reply.

        Returns:
            An instance of `reply`.

        Raises:
            TurnError: The turn failed, or its reply was still invalid after two repair attempts.
        """

    async def together(self, work: Iterable[Awaitable[ResultT]]) -> list[ResultT]:
        """Await turns concurrently.

        Args:
            work: The awaitables, such as calls of `turn`.

        Returns:
            Their results, in the order of `work`.

        Raises:
            Exception: The first error in that order, once every awaitable has finished.
        """

    def note(self, key: str, kind: str, content: BaseModel | Mapping[str, Any]) -> None:
        """Journal structured data for users to inspect, once per `key` and `kind`.

        Args:
            key: The key of the turn that the note belongs to.
            kind: The type of the note, such as `plan`.
            content: A pydantic model or a JSON-serializable mapping.
        """

    async def sign_off(self, key: str, text: str) -> str | None:
        """Suspend until a person approves or denies `text`.

        Args:
            key: Unique among the run's sign-offs. It may equal a turn's key.
            text: What the person is shown.

        Returns:
            `None` on approval, and otherwise the person's reason.
        """

    def iterations(self, configured: int) -> int:
        """Return the maximum number of iterations of the pattern's loop.

        Args:
            configured: The pattern's limit.

        Returns:
            The lower of `configured` and the run's `limits.iterations`, if the caller set that.
        """
