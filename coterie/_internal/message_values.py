"""Addresses the text and bytes in a protobuf message by path, as `OmittedValue.path` does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from google.protobuf.message import Message

MessageT = TypeVar("MessageT", bound=Message)
ValuePath = tuple[str, ...]
_Transform = Callable[[ValuePath, str | bytes], str | bytes]


def map_values(message: MessageT, transform: _Transform) -> MessageT:
    """Return a copy of `message` with each string and bytes value replaced by its `transform`."""
    return cast(MessageT, _map_value((), message, transform))


def set_value(message: Message, path: Sequence[str], content: bytes) -> None:
    """Replace the string or bytes value at `path`. For a string, `content` is UTF-8."""
    parent: Any = message
    *parent_path, name = path
    for parent_name in parent_path:
        parent = _get_child(parent, parent_name)
    value = content.decode() if isinstance(_get_child(parent, name), str) else content
    if isinstance(parent, Message):
        setattr(parent, name, value)
    else:
        parent[_get_key(parent, name)] = value


def _map_value(path: ValuePath, value: Any, transform: _Transform) -> Any:
    if isinstance(value, str | bytes):
        return transform(path, value)
    if isinstance(value, Message):
        fields = {
            field.name: _map_value((*path, field.name), item, transform)
            for field, item in value.ListFields()
        }
        return type(value)(**fields)
    if isinstance(value, Mapping):
        return {key: _map_value((*path, key), value[key], transform) for key in value}
    if isinstance(value, Sequence):
        return [
            _map_value((*path, str(index)), item, transform) for index, item in enumerate(value)
        ]
    return value


def _get_child(parent: Any, name: str) -> Any:
    return getattr(parent, name) if isinstance(parent, Message) else parent[_get_key(parent, name)]


def _get_key(container: Any, name: str) -> str | int:
    return name if isinstance(container, Mapping) else int(name)
