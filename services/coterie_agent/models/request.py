"""What the agent loop passes to a model client, and what it receives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from coterie.v1.run_pb2 import Event, Exchange, HistoryShortened, ModelReplied
from coterie_agent.models.messages import FilePart, JsonObject, Message


@dataclass(slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: JsonObject


@dataclass(slots=True)
class ModelRequest:
    system_prompt: str = ""
    earlier_exchanges: Sequence[Exchange] = ()
    """The tasks and answers of the runs that this run follows up."""
    prompt: str = ""
    prompt_files: Sequence[FilePart] = ()
    history: Sequence[Event] = ()
    """The events of the current turn."""
    result_files: Mapping[str, Sequence[FilePart]] = field(default_factory=dict)
    """The files to show with the tool results in `history`, by call ID."""
    tools: Sequence[ToolSchema] = ()
    may_call_tools: bool = True
    """False once the agent has reached its `tool_rounds` limit."""
    reply_schema: str = ""
    tokens_left: int | None = None
    """This and the next two fields are as in `TurnRequest`. `None` means unlimited."""
    cost_left: float | None = None
    min_output_tokens: int = 0
    task: str = ""
    """The substring of `prompt` that is never truncated."""

    def iter_input_texts(self) -> Iterator[str]:
        """Yield the input that users, other agents and tools wrote."""
        yield self.prompt
        yield from (exchange.task for exchange in self.earlier_exchanges)
        yield from (event.tool_finished.result for event in self.history)

    def contains_text(self, text: str) -> bool:
        return any(text in input_text for input_text in self.iter_input_texts())


@dataclass(slots=True)
class ModelCompletion:
    reply: ModelReplied
    """Its `rejection` is set if the reply is neither an answer nor a usable tool call."""
    system_prompt: str
    messages: Sequence[Message]
    """As they were sent."""
    truncation: HistoryShortened | None
    response_id: str
    first_chunk_seconds: float
