"""Adapts a Python function as a tool or a handler. A tool's schema comes from its type hints."""

import asyncio
import contextvars
import functools
import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from coterie._internal.config.validation import format_validation_error
from coterie._internal.json_schema import build_json_schema
from coterie.tools import ToolContext
from coterie_agent.tools.threads import thread_pool

BoundCall = Callable[[ToolContext], Awaitable[Any]]
"""A call with validated arguments, which only needs a context to run."""

_ARGUMENTS_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class ToolAdapter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._context_parameters = _find_context_parameters(function)
        hints = typing.get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"parameter {name!r} cannot be passed as a keyword argument")
            if name not in self._context_parameters:
                default = ... if parameter.default is parameter.empty else parameter.default
                # Use an alias, because BaseModel reserves names such as `json` and `schema`.
                fields[f"p_{name}"] = (hints.get(name, Any), Field(default, alias=name))
        self._arguments_model = create_model("Arguments", __config__=_ARGUMENTS_CONFIG, **fields)
        self.parameters = build_json_schema(self._arguments_model)

    def bind(self, arguments_json: str) -> BoundCall:
        """Validate the arguments. Raises `ValueError` with a message for the model."""
        try:
            validated = self._arguments_model.model_validate_json(arguments_json or "{}")
        except ValidationError as error:
            raise ValueError(format_validation_error(error)) from None
        values = {name.removeprefix("p_"): value for name, value in validated}
        return lambda context: _call_function(
            self._function, **values, **dict.fromkeys(self._context_parameters, context)
        )


class HandlerAdapter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._context_parameters = _find_context_parameters(function)
        signature = inspect.signature(function)
        self._takes_params = "params" in list(signature.parameters)[1:]
        try:
            signature.bind({}, **self._build_keyword_arguments(ToolContext()))
        except TypeError:
            raise TypeError(
                f"expected the parameter `inputs` and an optional ToolContext; got {signature}"
            ) from None

    def bind(self, inputs: dict[str, Any]) -> BoundCall:
        return lambda context: _call_function(
            self._function, inputs, **self._build_keyword_arguments(context)
        )

    def _build_keyword_arguments(self, context: ToolContext) -> dict[str, Any]:
        params = {"params": context.params} if self._takes_params else {}
        return params | dict.fromkeys(self._context_parameters, context)


def _find_context_parameters(function: Callable[..., Any]) -> list[str]:
    hints = typing.get_type_hints(function)
    return [name for name, hint in hints.items() if hint in (ToolContext, ToolContext | None)]


async def _call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
    result = await asyncio.get_running_loop().run_in_executor(thread_pool, call)
    return await result if inspect.isawaitable(result) else result
