"""Live progress on a terminal: event lines scroll above a status area with the active turns."""

import itertools
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Group
from rich.live import Live
from rich.text import Text

from coterie.cli.output.event_formatter import EventFormatter
from coterie.cli.output.formatting import count_tokens, format_count, format_duration
from coterie.cli.output.terminal import (
    Line,
    Span,
    build_line,
    escape_control_characters,
    get_console,
    measure_width,
    render_lines,
)
from coterie.v1 import run_pb2 as pb

_FRAME_INTERVAL_SECONDS = 0.1
_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_LINES_PER_FRAME = 60
_MAX_STATUS_ROWS = 8
_MAX_TEXT_ROWS_PER_TURN = 4
_MAX_STREAMED_CHARACTERS = 1000
_MAX_LISTED_TOOLS = 50
_USAGE_EVENT_KINDS = (
    "model_replied",
    "model_failed",
    "turn_finished",
    "turn_retried",
    "turn_failed",
)


@dataclass(slots=True)
class _TurnProgress:
    start_time: float
    streamed_text: str = ""
    tool_status: str = ""


def show_live_progress(run_id: str, formatter: EventFormatter, events: Iterable[pb.Event]) -> None:
    display = _ProgressDisplay(run_id, formatter)
    finished = threading.Event()

    def draw_until_finished() -> None:
        while not finished.wait(_FRAME_INTERVAL_SECONDS):
            display.draw_frame()

    # The frame rate is fixed, so the cost of drawing does not grow with the event rate.
    draw_thread = threading.Thread(target=draw_until_finished, daemon=True)
    with display.live:
        draw_thread.start()
        try:
            for event in events:
                display.add_event(event)
        finally:
            finished.set()
            draw_thread.join()
            display.draw_frame()


class _ProgressDisplay:
    def __init__(self, run_id: str, formatter: EventFormatter) -> None:
        self._run_id, self._formatter = run_id, formatter
        self._console = get_console(sys.stderr)
        self._lock = threading.Lock()
        self._pending_lines: list[Line] = []
        self._active_turns: dict[str, _TurnProgress] = {}
        self._finished_turn_count = self._token_count = 0
        self._start_time = time.monotonic()
        self._spinner = itertools.cycle(_SPINNER_FRAMES)
        self.live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def add_event(self, event: pb.Event) -> None:
        with self._lock:
            if event.number == 1:
                self._pending_lines.append(self._formatter.format_title(self._run_id, event))
            if event.number:
                self._pending_lines += self._formatter.format_event(event)
                self._update_status(event)
            elif turn := self._active_turns.get(event.turn):
                text = turn.streamed_text + event.delta.text
                turn.streamed_text = text[-_MAX_STREAMED_CHARACTERS:]

    def draw_frame(self) -> None:
        with self._lock:
            lines, self._pending_lines = self._pending_lines, []
            status = self._render_status()
        if (omitted_count := len(lines) - _MAX_LINES_PER_FRAME) > 1:
            notice = build_line(f"… {omitted_count:,} lines omitted; see `coterie show`", "dim")
            lines[_MAX_LINES_PER_FRAME // 2 : -_MAX_LINES_PER_FRAME // 2] = [notice]
        self.live.update(status, refresh=not lines)
        if lines:
            self._console.print(render_lines(self._console, lines))

    def _update_status(self, event: pb.Event) -> None:
        kind = event.WhichOneof("kind")
        if kind in _USAGE_EVENT_KINDS:
            self._token_count += count_tokens(getattr(event, kind).call.usage)
        if kind in ("turn_finished", "turn_failed", "asked"):
            self._active_turns.pop(event.turn, None)
            self._finished_turn_count += kind == "turn_finished"
        elif kind == "run_ended":
            self._active_turns.clear()
        elif kind not in ("noted", "turn_changed") and event.turn in self._formatter.turns:
            turn = self._active_turns.setdefault(event.turn, _TurnProgress(time.monotonic()))
            tool_names = [call.name for call in event.model_replied.tool_calls]
            if kind in ("tool_started", "tool_finished", "tool_revoked"):
                pending_names = self._formatter.turns[event.turn].pending_calls.values()
                tool_names += itertools.islice(pending_names, _MAX_LISTED_TOOLS)
            turn.streamed_text = ""
            turn.tool_status = f"running {', '.join(tool_names)}" if tool_names else ""

    def _render_status(self) -> Group:
        now, spinner_frame = time.monotonic(), next(self._spinner)
        max_rows = max(1, min(_MAX_STATUS_ROWS, self._console.height - 4))
        visible_turns = list(itertools.islice(self._active_turns.items(), max_rows))
        rows: list[Text] = []
        for key, turn in visible_turns:
            elapsed = _format_elapsed(now - turn.start_time)
            details = " · ".join(filter(None, [key, elapsed, turn.tool_status]))
            label, color = self._formatter.get_agent_label(key)
            spinner = (f"{spinner_frame} ", color)
            rows.append(_render_row((label, f"bold {color}"), spinner, (details, "dim")))
            if row_count := min(max_rows // len(visible_turns) - 1, _MAX_TEXT_ROWS_PER_TURN):
                indent = measure_width(label) + 2
                rows += self._render_last_rows(turn.streamed_text, indent, row_count)
        totals = [
            _format_elapsed(now - self._start_time),
            f"{format_count(self._finished_turn_count, 'turn')} done",
        ]
        if hidden_count := len(self._active_turns) - len(visible_turns):
            totals.append(f"{hidden_count:,} more running")
        if self._token_count:
            totals.append(format_count(self._token_count, "token"))
        return Group(*rows, _render_row((" · ".join(totals), "dim")))

    def _render_last_rows(self, streamed_text: str, indent: int, row_count: int) -> list[Text]:
        text = Text(escape_control_characters(" ".join(streamed_text.split())))
        rows = text.wrap(self._console, max(self._console.width - indent, 1))[-row_count:]
        return [_render_row((" " * indent + row.plain.rstrip(), "")) for row in rows if row]


def _render_row(*spans: Span) -> Text:
    parts = ((escape_control_characters(text).replace("\n", " "), style) for text, style in spans)
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _format_elapsed(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 60 else format_duration(seconds)
