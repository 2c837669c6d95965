"""Formats a run's events as terminal lines, for progress output and for `coterie show`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from coterie.cli.output.formatting import format_duration, format_limits, format_model
from coterie.cli.output.note_formatter import format_note
from coterie.cli.output.terminal import Line, Span, measure_width, pad_to_width, truncate_line
from coterie.v1 import run_pb2 as pb

_COLORS = ("cyan", "magenta", "blue", "green", "bright_cyan", "bright_magenta", "bright_blue")
_MAX_PREVIEW_CHARACTERS = 240
_MAX_LABEL_WIDTH = 16

_Entry = tuple[Span, list[Span]]
"""A line's symbol, and the text after it."""


@dataclass(slots=True)
class StartedTurn:
    agent: str = ""
    uses_model: bool = False
    start_seconds: float = 0
    pending_calls: dict[str, str] = field(default_factory=dict)
    """The tool name of each call that has started and has no outcome, by call id."""


class EventFormatter:
    """Stateful: it must receive every event of a run, in order.

    The first `skipped_events` events produce no lines. With `verbose`, text is not truncated and
    lifecycle events are included.
    """

    def __init__(self, *, verbose: bool = False, skipped_events: int = 0) -> None:
        self.last_event_number = 0
        self.turns: dict[str, StartedTurn] = {}
        self._verbose, self._skipped_events = verbose, skipped_events
        self._asked_keys: set[tuple[str, str, int]] = set()
        self._agent_labels: dict[str, Span] = {}
        self._blank_label: Span = ("", "")

    def format_title(self, run_id: str, first_event: pb.Event) -> Line:
        started = first_event.run_started
        return Line([(started.team, "bold"), (f" · {started.pattern} · run {run_id}", "dim")])

    def get_agent_label(self, turn_key: str) -> Span:
        """Return the padded, colored name of the turn's agent."""
        turn = self.turns.get(turn_key)
        return self._agent_labels.get(turn.agent, self._blank_label) if turn else self._blank_label

    def format_event(self, event: pb.Event) -> list[Line]:
        self.last_event_number = event.number
        entries: list[_Entry] = []
        if event.number > self._skipped_events:
            entries += self._format_progress_event(event)
            entries += self._format_lifecycle_event(event) if self._verbose else ()
        # Updated after formatting, which reads the call that an event completes.
        self._update_state(event)
        label = self.get_agent_label(event.turn)
        return [Line(body, [label, (f"{symbol} ", style)]) for (symbol, style), body in entries]

    def _update_state(self, event: pb.Event) -> None:
        turn = self.turns.get(event.turn) or StartedTurn()
        match event.WhichOneof("kind"):
            case "run_started":
                self._assign_labels(list(json.loads(event.run_started.team_json)["agents"]))
            case "turn_started":
                started = event.turn_started
                self.turns[event.turn] = StartedTurn(
                    started.agent, started.uses_model, event.running_seconds
                )
            case "turn_changed":
                turn.agent = event.turn_changed.agent or turn.agent
            case "tool_started":
                turn.pending_calls[event.tool_started.id] = event.tool_started.name
            case "tool_finished" | "tool_revoked" as kind:
                turn.pending_calls.pop(getattr(event, kind).call_id, None)
            case "asked":
                self._asked_keys.add(_get_question_key(event))

    def _assign_labels(self, agent_names: list[str]) -> None:
        width = min(max(map(measure_width, agent_names)), _MAX_LABEL_WIDTH)
        self._blank_label = (" " * (width + 1), "")
        for index, name in enumerate(agent_names):
            color = _COLORS[index % len(_COLORS)]
            self._agent_labels[name] = (f"{pad_to_width(name, width)} ", color)

    def _format_progress_event(self, event: pb.Event) -> Iterator[_Entry]:
        key = event.turn
        turn = self.turns.get(key) or StartedTurn()
        match event.WhichOneof("kind"):
            case "model_replied":
                yield from self._format_model_reply(event.model_replied)
            case "model_failed":
                model = format_model(event.model_failed.call)
                cause = self._truncate_text(event.model_failed.message)
                yield ("↻", "yellow"), [(f"{model} failed: {cause}", "yellow")]
            case "tool_finished" if turn.uses_model:
                yield from self._format_tool_result(event.tool_finished)
            case "turn_finished":
                reply = event.turn_finished
                yield from _format_fallback(reply.call)
                duration = format_duration(event.running_seconds - turn.start_seconds)
                # A model's structured output is omitted: a note repeats it in a readable form.
                text = reply.text if turn.uses_model else reply.json or reply.text
                text = "" if turn.uses_model and reply.json else self._truncate_text(text)
                separator = "\n" if self._verbose and text else "  "
                yield ("✓", "green"), [(f"{key} · {duration}{separator}", "dim"), (text, "")]
            case "turn_retried":
                cause = self._truncate_text(event.turn_retried.message)
                label = f"retrying {key}" if event.turn_retried.retryable else f"{key} interrupted"
                yield ("↻", "yellow"), [(f"{label}: {cause}", "yellow")]
            case "turn_failed":
                # If this failure ends the run, the run's summary prints the full message.
                failure = event.turn_failed
                kind = pb.FailureKind.Name(failure.kind).removeprefix("FAILURE_KIND_")
                cause = failure.message if self._verbose else kind.lower().replace("_", " ")
                yield ("✗", "red"), [(f"{key} failed: {cause}", "red")]
            case "turn_changed":
                effect = (
                    "starts again" if event.turn_changed.restarted else "keeps its stored events"
                )
                text = f"the request of {key} has changed; the turn {effect}"
                yield ("!", "yellow"), [(text, "yellow")]
            case "tool_revoked":
                name = turn.pending_calls.get(event.tool_revoked.call_id, "a tool call")
                yield ("↻", "yellow"), [(f"{name} did not start", "yellow")]
            case "run_resumed" if event.run_resumed.HasField("limits"):
                limits = format_limits(event.run_resumed.limits)
                yield ("·", "dim"), [(f"the run resumed; its limits are now {limits}", "dim")]
            case "history_shortened":
                change = event.history_shortened
                sizes = f"{change.characters_before:,} to {change.characters_after:,} characters"
                yield ("!", "yellow"), [(f"the request was truncated from {sizes}", "yellow")]
            case "noted":
                title, style, items = format_note(key, event.noted)
                if title:
                    yield ("•", style), [(self._truncate_text(title), style)]
                yield from (((" ", ""), [(self._truncate_text(item), "")]) for item in items)
            case "answered":
                answer = event.answered
                comment = f" ({answer.comment})" if answer.comment else ""
                edit = f", with the arguments {answer.arguments}" if answer.arguments else ""
                text = self._truncate_text(f"{answer.by} answered: {answer.text}{edit}{comment}")
                yield ("!", "yellow"), [(text, "")]

    def _format_lifecycle_event(self, event: pb.Event) -> Iterator[_Entry]:
        """Format the events that progress omits, so that `show` lists every event number."""
        text = ""
        match event.WhichOneof("kind"):
            case "run_started":
                text = "the run started"
            case "turn_started":
                text = f"{event.turn} started"
            case "tool_started":
                text = f"{event.tool_started.name} is about to run"
            case "tool_finished" if not self.turns[event.turn].uses_model:
                text = f"{event.tool_finished.name} ran"
            case "asked":
                is_repeated = _get_question_key(event) in self._asked_keys
                suffix = f" ({event.asked.id}{', asked again' if is_repeated else ''})"
                yield ("?", "yellow"), [(event.asked.text, "yellow"), (suffix, "dim")]
            case "run_waiting":
                text = "the run is waiting for an answer"
            case "run_resumed" if not event.run_resumed.HasField("limits"):
                text = "the run resumed"
            case "run_ended":
                text = "the run ended"
        if text:
            yield ("·", "dim"), [(text, "dim")]

    def _format_model_reply(self, reply: pb.ModelReplied) -> Iterator[_Entry]:
        yield from _format_fallback(reply.call)
        if reply.text.strip() and (self._verbose or not reply.rejection):
            yield ("·", "dim"), [(self._truncate_text(reply.text), "dim")]
        for call in reply.tool_calls:
            arguments = self._truncate_text(call.arguments)
            yield ("→", "blue"), [(call.name, "bold"), (f" {arguments}", "")]
        if reply.rejection:
            rejection = self._truncate_text(reply.rejection)
            yield ("↻", "yellow"), [(f"reply rejected: {rejection}", "yellow")]

    def _format_tool_result(self, result: pb.ToolFinished) -> Iterator[_Entry]:
        style, status = ("red", " failed") if result.failed else ("", "")
        heading = f"{result.name}{status} · {format_duration(result.seconds)}  "
        text = self._truncate_text(result.result)
        yield ("←", style or "blue"), [(heading, "dim"), (text, style)]
        for constraint in result.constraints:
            if constraint.broken:
                violation = self._truncate_text(f"{constraint.name}: {constraint.detail}")
                yield ("!", "yellow"), [(violation, "yellow")]

    def _truncate_text(self, text: str) -> str:
        return text.strip() if self._verbose else truncate_line(text, _MAX_PREVIEW_CHARACTERS)


def _format_fallback(call: pb.ModelCall) -> Iterator[_Entry]:
    if call.fallback_number:
        yield ("·", "dim"), [(f"answered by {format_model(call)}", "dim")]


def _get_question_key(event: pb.Event) -> tuple[str, str, int]:
    """Questions have the same key if they ask the same thing about one call or sign-off."""
    return event.turn, event.asked.call.id, event.asked.kind
