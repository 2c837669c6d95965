"""Quantizes and runs a model with mistral.rs."""

import json
import re
import shutil
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, cast

import mistralrs

from coterie_model.chat_types import ChatApiError, ChatRequest, CompletionSummary

# Unconstrained, a small model wastes tokens on whitespace, sometimes until max_tokens.
SINGLE_LINE_JSON = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# An upper bound on the mean token length, for rejecting a long prompt without tokenizing it.
MAX_CHARACTERS_PER_TOKEN = 64


def quantize_model(source_directory: Path, output_directory: Path) -> None:
    """Write the model to `output_directory` with 4-bit weights."""
    output_file = output_directory / "model.uqff"
    model_spec: Any = mistralrs.Which.Plain(
        model_id=str(source_directory), write_uqff=str(output_file)
    )
    mistralrs.Runner(which=model_spec, in_situ_quant="Q4K", token_source="none")
    for template in source_directory.glob("chat_template.*"):
        shutil.copyfile(template, output_directory / template.name)


class QuantizedModel:
    def __init__(self, model_directory: Path) -> None:
        self._control_token_pattern = _build_control_token_pattern(model_directory)
        shards = sorted(path.name for path in model_directory.glob("*.uqff"))
        model_spec: Any = mistralrs.Which.Plain(model_id=str(model_directory), from_uqff=shards)
        self._runner = mistralrs.Runner(which=model_spec, token_source="none")
        self._context_length = self._runner.max_sequence_length() or 0

    def generate_reply(
        self, request: ChatRequest
    ) -> Generator[str | CompletionSummary, None, None]:
        prompt_length = sum(len(message.text) for message in request.messages)
        if prompt_length > self._context_length * MAX_CHARACTERS_PER_TOKEN:
            raise self._build_overflow_error()
        try:
            chunks = self._runner.send_chat_completion_request(self._convert_request(request))
            # mistral.rs cancels the sequence when the last reference to its iterator is dropped.
            for chunk in cast(Iterator[Any], chunks):
                choice = chunk.choices[0]
                if choice.delta.content:
                    yield choice.delta.content
                if choice.finish_reason:
                    usage, details = chunk.usage, chunk.usage.prompt_tokens_details
                    cached_tokens = details.cached_tokens if details else 0
                    yield CompletionSummary(
                        choice.finish_reason,
                        usage.prompt_tokens,
                        usage.completion_tokens,
                        cached_tokens,
                    )
        except ValueError as error:
            if "sequence length is greater" in str(error):
                raise self._build_overflow_error() from None
            if "Invalid grammar" in str(error):
                message = f"Invalid schema for response_format: {error}"
                raise ChatApiError(message, param="response_format") from None
            raise ChatApiError(f"The model failed: {error}", status=500) from None

    def _convert_request(self, request: ChatRequest) -> mistralrs.ChatCompletionRequest:
        schema = request.reply_schema
        # Lenient: keywords that a grammar cannot enforce are left to the caller's validation.
        grammar_options = {"x-guidance": SINGLE_LINE_JSON | {"lenient": True}}
        return mistralrs.ChatCompletionRequest(
            model="default",
            messages=[
                {
                    "role": message.role.replace("developer", "system"),
                    "content": self._escape_control_tokens(message.text),
                }
                for message in request.messages
            ],
            stream=True,
            max_tokens=request.max_completion_tokens or request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            frequency_penalty=request.frequency_penalty,
            presence_penalty=request.presence_penalty,
            stop_seqs=[request.stop] if isinstance(request.stop, str) else request.stop,
            grammar=None if schema is None else json.dumps(schema | grammar_options),
            grammar_type=None if schema is None else "json_schema",
            enable_thinking=False,
        )

    def _escape_control_tokens(self, text: str) -> str:
        """Insert a zero-width space in each control token, so a message cannot end its turn."""
        return self._control_token_pattern.sub(
            lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text
        )

    def _build_overflow_error(self) -> ChatApiError:
        return ChatApiError(
            f"This model's maximum context length is {self._context_length} tokens, and the "
            "messages are longer. Shorten them.",
            code="context_length_exceeded",
            param="messages",
        )


def _build_control_token_pattern(model_directory: Path) -> re.Pattern[str]:
    tokenizer = json.loads((model_directory / "tokenizer.json").read_bytes())
    added_tokens = tokenizer.get("added_tokens", [])
    alternatives = [re.escape(token["content"]) for token in added_tokens if token.get("special")]
    return re.compile("|".join(alternatives) or "(?!)")
