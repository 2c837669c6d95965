"""Prints styled lines, escaping control characters so that untrusted text is inert.

A stream that is not a terminal receives plain text, and Rich is then imported only to measure
non-ASCII letters.
"""

import functools
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from rich.console import Console
    from rich.segment import Segments

Span = tuple[str, str]
"""Text and its Rich style."""

# Control characters, line separators, bidirectional overrides and invisible tag characters.
_UNSAFE_CHARACTER = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
)
_NON_ASCII_LETTER = re.compile(r"[^\W\x00-\x7f]")
_MIN_BODY_WIDTH = 20
_MAX_COLUMN_WIDTH = 48


@dataclass(slots=True)
class Line:
    body: Sequence[Span] = ()
    prefix: Sequence[Span] = ()
    """Precedes the body. The body's continuation rows are indented by its width."""
    wrap: bool = True
    """False for text that users copy, such as a command or a URL."""


def build_line(text: str, style: str = "", *, wrap: bool = True) -> Line:
    return Line([(text, style)], wrap=wrap)


def escape_control_characters(text: str) -> str:
    """Replace each character that a terminal would interpret with its backslash escape."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def truncate_line(text: str, max_length: int) -> str:
    """Collapse whitespace to single spaces, and truncate to `max_length` with an ellipsis."""
    scan_length = max_length * 4
    collapsed = " ".join(text[:scan_length].split())
    if len(collapsed) <= max_length and len(text) <= scan_length:
        return collapsed
    return f"{collapsed[: max_length - 1]}…"


def measure_width(text: str) -> int:
    """Return the number of terminal columns: two for an ideograph, none for a combining mark."""
    if not _NON_ASCII_LETTER.search(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def pad_to_width(text: str, width: int) -> str:
    return text + " " * (width - measure_width(text))


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_stdout(*lines: Line) -> None:
    """Print a command's result."""
    _write_lines(sys.stdout, lines)


def print_stderr(*lines: Line) -> None:
    """Print progress, hints and errors."""
    _write_lines(sys.stderr, lines)


def print_json(message: "Message", *, only_field: str = "") -> None:
    """Print ProtoJSON including empty fields, so that scripts need no presence checks."""
    from google.protobuf.json_format import MessageToDict

    fields = MessageToDict(message, always_print_fields_with_no_presence=True)
    if only_field:
        fields = {only_field: fields[only_field]}
    print(json.dumps(fields, indent=2), flush=True)


@functools.cache
def get_console(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def render_lines(console: "Console", lines: Iterable[Line]) -> "Segments":
    from rich.segment import Segment, Segments
    from rich.text import Text

    segments: list[Segment] = []
    console_width = console.width
    for line in lines:
        prefix, body = (
            Text.assemble(*((escape_control_characters(text), style) for text, style in spans))
            for spans in (line.prefix, line.body)
        )
        body_width = max(console_width - prefix.cell_len, _MIN_BODY_WIDTH)
        for row in body.wrap(console, body_width) if line.wrap else body.split(allow_blank=True):
            row.rstrip()
            segments += (prefix + row).render(console, end="\n")
            prefix = Text(" " * prefix.cell_len)
    return Segments(segments)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str | Span]]) -> list[Line]:
    cells = [[(name, "bold") for name in header]]
    cells += ([(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows)
    widths = [
        min(max(measure_width(text) for text, _ in column), _MAX_COLUMN_WIDTH)
        for column in zip(*cells, strict=True)
    ]
    return [
        Line(
            row[-1:],
            [
                (f"{pad_to_width(text, width)}  ", style)
                for (text, style), width in zip(row[:-1], widths, strict=False)
            ],
        )
        for row in cells
    ]


def _write_lines(stream: TextIO, lines: Iterable[Line]) -> None:
    if is_terminal(stream):
        console = get_console(stream)
        console.print(render_lines(console, lines), crop=False)
    else:
        stream.writelines(map(render_plain_text, lines))
        stream.flush()


def render_plain_text(line: Line) -> str:
    prefix, body = (
        escape_control_characters("".join(text for text, _ in spans))
        for spans in (line.prefix, line.body)
    )
    if not prefix:
        return body + "\n"
    indent = " " * measure_width(prefix)
    return (prefix + re.sub("\n(?=.)", "\n" + indent, body)).rstrip(" ") + "\n"
