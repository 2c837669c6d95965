"""The messages of a model request, independent of any API's wire format."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

JsonObject = dict[str, Any]

PDF_MEDIA_TYPE = "application/pdf"
FILE_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF_MEDIA_TYPE)
"""The media types that every API accepts."""
EMPTY_TEXT = "(empty)"
"""Replaces blank text, which several providers reject."""
_TOKENS_PER_IMAGE = 1600
_PDF_BYTES_PER_PAGE = 50_000


@dataclass(frozen=True)
class FilePart:
    """An image or a PDF."""

    name: str
    media_type: str
    content: bytes

    @property
    def is_pdf(self) -> bool:
        return self.media_type == PDF_MEDIA_TYPE

    @cached_property
    def base64_content(self) -> str:
        return base64.b64encode(self.content).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64_content}"

    @property
    def estimated_tokens(self) -> int:
        """Providers scale an image down, and render each page of a PDF as one."""
        page_count = len(self.content) // _PDF_BYTES_PER_PAGE + 1 if self.is_pdf else 1
        return page_count * _TOKENS_PER_IMAGE


@dataclass(slots=True)
class ToolCallPart:
    id: str
    name: str
    arguments: str
    """A serialized JSON object."""
    provider_fields: JsonObject = field(default_factory=dict)


@dataclass(slots=True)
class UserMessage:
    text: str
    files: Sequence[FilePart] = ()


@dataclass(slots=True)
class AssistantMessage:
    text: str
    tool_calls: Sequence[ToolCallPart] = ()
    provider_fields: str = ""
    """Opaque serialized JSON, such as signed reasoning, that the receiving model issued."""
    is_from_other_model: bool = False
    """Whether another model, or the same model on another API, wrote this message."""


@dataclass(slots=True)
class ToolResultMessage:
    call_id: str
    text: str
    is_error: bool = False
    files: Sequence[FilePart] = ()


Message = UserMessage | AssistantMessage | ToolResultMessage


def list_files(messages: Sequence[Message]) -> list[FilePart]:
    return [
        file
        for message in messages
        if not isinstance(message, AssistantMessage)
        for file in message.files
    ]


def replace_blank_text(text: str) -> str:
    return text if text and not text.isspace() else EMPTY_TEXT
