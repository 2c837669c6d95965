"""Chat Completions request and error types, and the interface of an inference engine."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

DEFAULT_MAX_TOKENS = 2048


class ChatApiError(Exception):
    """An error that is returned as an HTTP status and an OpenAI error object."""

    def __init__(
        self, message: str, *, status: int = 400, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        error_type = "invalid_request_error" if status < 500 else "server_error"
        self.body = {
            "error": {"message": message, "type": error_type, "param": param, "code": code}
        }


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ChatRequestMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content)


class NamedSchema(BaseModel):
    body: dict[str, Any] = Field(alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _require_json_schema(self) -> Self:
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("json_schema is required when type is json_schema")
        return self


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """The supported request fields. Others, such as `model` and `seed`, are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    messages: list[ChatRequestMessage] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    response_format: ResponseFormat = Field(default_factory=ResponseFormat)
    max_tokens: int = Field(DEFAULT_MAX_TOKENS, gt=0, lt=2**31)
    max_completion_tokens: int | None = Field(None, gt=0, lt=2**31)
    temperature: float = Field(0, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    stop: str | list[str] | None = None
    n: Literal[1] = 1

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        response_format = self.response_format
        if response_format.type == "text":
            return None
        return (
            response_format.json_schema.body if response_format.json_schema else {"type": "object"}
        )


def parse_chat_request(body: Any) -> ChatRequest:
    if not isinstance(body, dict):
        raise ChatApiError("The request body must be a JSON object.")
    if body.get("tools") or body.get("functions"):
        raise ChatApiError(
            "This model does not support tools: tools are not supported by the local server. "
            "Offer them through response_format, as `tool_calls: schema` does in a team file.",
            code="unsupported_parameter",
            param="tools",
        )
    try:
        fields = {name: value for name, value in body.items() if value is not None}
        return ChatRequest.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        param = ".".join(map(str, first_error["loc"]))
        raise ChatApiError(f"{param}: {first_error['msg']}", param=param) from None


@dataclass(frozen=True)
class CompletionSummary:
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0

    @property
    def usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        }


class InferenceEngine(Protocol):
    name: str

    def generate_reply(
        self, request: ChatRequest
    ) -> Generator[str | CompletionSummary, None, None]:
        """Yield text deltas and then one summary. It blocks, and closing it stops generation."""
