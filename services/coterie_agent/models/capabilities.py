"""The request features that an endpoint accepts."""

from dataclasses import dataclass

from coterie_agent.models.adapters.base import ModelAdapter
from coterie_agent.models.budget import MAX_MODEL_OUTPUT_TOKENS


@dataclass(frozen=True, slots=True)
class EndpointCapabilities:
    adapters: tuple[ModelAdapter, ...]
    """The first is in use."""
    structured_output_mode: str
    supports_native_tools: bool
    requires_reasoning_content: bool
    supports_system_role: bool = True
    tools_require_no_reasoning: bool = False
    rejected_fields: frozenset[str] = frozenset()
    min_omitted_cap: int = MAX_MODEL_OUTPUT_TOKENS
    """A budget's output cap of at least this is not sent, as the model's own limit is lower."""
    max_input_length: int | None = None
    """In characters. This and the next field apply to one request."""
    accepts_stored_reasoning: bool = True

    @property
    def adapter(self) -> ModelAdapter:
        return self.adapters[0]
