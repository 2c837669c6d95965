"""A request that the scripted model received."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from coterie.testing._apis.base import InvalidRequestError
from coterie.testing._apis.content import PDF_MEDIA_TYPE, get_text, iterate_files
from coterie.testing._apis.registry import APIS, ApiName


@dataclass
class Request:
    """A recorded request. Its properties have the same meaning on every API.

    Attributes:
        body: The parsed JSON body, in the API's own format.
        headers: The HTTP headers. Lookups are case-insensitive.
        api: `chat_completions`, `responses` or `anthropic`.
    """

    body: dict[str, Any]
    headers: Mapping[str, str]
    api: ApiName = "chat_completions"

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages, in the Chat Completions format. Text-only content is a string."""
        return list(self._chat_body["messages"])

    @cached_property
    def text(self) -> str:
        """The text of all messages, including the system prompt, joined by newlines."""
        return "\n".join(get_text(message.get("content")) for message in self.messages)

    @property
    def system(self) -> str:
        """The text of the system and developer messages, joined by newlines."""
        return "\n".join(self._get_texts("system", "developer"))

    @property
    def last(self) -> str:
        """The text of the last message."""
        return get_text(self.messages[-1].get("content"))

    @property
    def tool_results(self) -> list[str]:
        """The text of each tool result, in order."""
        return self._get_texts("tool")

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools that the request defines."""
        return [tool["function"]["name"] for tool in self._chat_body.get("tools") or ()]

    @property
    def may_call_tools(self) -> bool:
        """Whether the request defines tools and its `tool_choice` is not `none`."""
        return bool(self.tool_names) and self._chat_body.get("tool_choice") != "none"

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema that the reply must match, or `{}`."""
        response_format = self._chat_body.get("response_format") or {}
        return dict(response_format.get("json_schema", {}).get("schema", {}))

    @property
    def files(self) -> list[tuple[str, bytes]]:
        """The media type and the bytes of each inline image and PDF, including in tool results."""
        return [
            (media_type, data)
            for part_type, media_type, data in iterate_files(self.messages)
            if part_type == "image_url" or media_type == PDF_MEDIA_TYPE
        ]

    def find_validation_error(self) -> str | None:
        """Check the request as its API's provider would, and that it asks for a stream.

        Returns:
            A description of the first error, or `None` if the request is valid.
        """
        try:
            if not (self.body.get("model") and self.body.get("stream")):
                return "a request needs a JSON body with a model and stream: true"
            APIS[self.api].validate(self.body, self.headers, self._chat_body)
        except InvalidRequestError as error:
            return str(error)
        except KeyError as error:
            return f"Missing required parameter: {error}."
        except (AttributeError, TypeError, ValueError) as error:
            return f"Invalid type or value in the request body: {error}."
        return None

    @cached_property
    def _chat_body(self) -> dict[str, Any]:
        return APIS[self.api].normalize(self.body)

    def _get_texts(self, *roles: str) -> list[str]:
        return [
            get_text(message["content"]) for message in self.messages if message["role"] in roles
        ]
