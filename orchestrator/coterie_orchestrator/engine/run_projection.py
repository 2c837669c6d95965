"""A run's state, folded from its events. Every view of a run and every resume is built on it."""

from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar, Self

from coterie.errors import NotFound
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.engine.hints import SerialCallTimer
from coterie_orchestrator.engine.turn_record import DENY, TurnRecord
from coterie_orchestrator.engine.usage_totals import UsageTotals
from coterie_orchestrator.journal import Journal

_MAX_WARNINGS = 20
UNFINISHED_STATES = (pb.RUN_STATE_WAITING, pb.RUN_STATE_RUNNING)

_EventHandler = Callable[["RunProjection", pb.Event, Any], None]


class RunProjection:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.state = pb.RUN_STATE_RUNNING
        self.started = pb.RunStarted()
        self.limits = pb.Limits()
        """The limits that the run started with, or was last resumed with."""
        self.first_event = self.last_event = pb.Event()
        self.ended: pb.RunEnded | None = None
        self.reopened_at_ns: int | None = None
        """When the run was last resumed after it had ended, as Unix time."""
        self.turns: dict[str, TurnRecord] = {}
        self.notes: dict[tuple[str, str], str] = {}
        """Each note's JSON, by key and kind."""
        self.turns_by_question: dict[str, TurnRecord] = {}
        self.approver_roles: set[str] = set()
        """The roles for which a question was asked or answered."""
        self.restart_counts: Counter[str] = Counter()
        """How often each superseded turn has started again."""
        self.usage = UsageTotals()
        self._serial_call_timer = SerialCallTimer()
        self._tool_warnings: dict[str, None] = {}
        self._usage_by_agent: dict[str, UsageTotals] = {}
        self._tool_files: dict[str, pb.File] = {}

    @classmethod
    async def from_journal(cls, journal: Journal, run_id: str) -> Self:
        projection = cls(run_id)
        async for event in journal.iter_events(run_id):
            projection.apply_event(event)
        if not projection.last_event.number:
            raise NotFound(f"there is no run {run_id!r}")
        return projection

    def apply_event(self, event: pb.Event) -> None:
        self.last_event = event
        kind = event.WhichOneof("kind")
        if kind and (handler := self._EVENT_HANDLERS.get(kind)):
            handler(self, event, getattr(event, kind))

    @property
    def files(self) -> dict[str, pb.File]:
        outcome_files = self.ended.files if self.ended else ()
        return self._tool_files | {file.name: file for file in outcome_files}

    @property
    def open_questions(self) -> list[pb.Question]:
        return [
            turn.question
            for question_id, turn in self.turns_by_question.items()
            if turn.question and turn.question.id == question_id and not turn.answer
        ]

    def to_run_message(self, *, include_outputs: bool = True) -> pb.Run:
        started = self.started
        state_fields: dict[str, Any] = {"questions": self.open_questions}
        if ended := self.ended:
            state_fields = {
                "stop_reason": ended.stop_reason,
                "detail": ended.detail,
                "answer": ended.answer,
                "outputs": ended.outputs if include_outputs else None,
                "end_time": self.last_event.time,
            }
        return pb.Run(
            id=self.run_id,
            team=started.team,
            pattern=started.pattern,
            task=started.task,
            state=self.state,
            usage=self.usage.to_usage_message(),
            usage_by_agent={
                agent: totals.to_usage_message() for agent, totals in self._usage_by_agent.items()
            },
            trace_id=started.traceparent[3:35],
            create_time=self.first_event.time,
            running_seconds=self.last_event.running_seconds,
            files=[
                pb.File(name=file.name, media_type=file.media_type, size=len(file.content))
                for file in self.files.values()
            ],
            owner=started.owner,
            owner_id=started.owner_id,
            last_event=self.last_event.number,
            after_run=started.after_run,
            forked_from=started.forked_from,
            hints=[
                *list(self._tool_warnings)[:_MAX_WARNINGS],
                *self._serial_call_timer.build_hints(),
            ],
            **state_fields,
        )

    def _on_run_started(self, event: pb.Event, started: pb.RunStarted) -> None:
        self.first_event, self.started, self.limits = event, started, started.limits

    def _on_run_waiting(self, event: pb.Event, _: pb.RunWaiting) -> None:
        self.state = pb.RUN_STATE_WAITING

    def _on_run_resumed(self, event: pb.Event, resumed: pb.RunResumed) -> None:
        if self.ended and event.number > self.started.forked_at + 1:
            self.reopened_at_ns = event.time.ToNanoseconds()
        self.state, self.ended = pb.RUN_STATE_RUNNING, None
        for key in resumed.retried_turns:
            if turn := self.turns.get(key):
                turn.failure = None
        for key in resumed.superseded_turns:
            self.turns[key].is_superseded = True
        if resumed.HasField("limits") and event.number > self.started.forked_at:
            self.limits = resumed.limits

    def _on_run_ended(self, event: pb.Event, ended: pb.RunEnded) -> None:
        self.state, self.ended = ended.state, ended

    def _on_turn_started(self, event: pb.Event, started: pb.TurnStarted) -> None:
        self.turns[event.turn] = TurnRecord(
            started.agent,
            started.request_hash,
            started.uses_model,
            event.number,
            event.running_seconds,
        )
        if started.uses_model:
            for totals in self._select_usage_totals(event):
                totals.turns += 1

    def _on_turn_changed(self, event: pb.Event, changed: pb.TurnChanged) -> None:
        turn = self.turns[event.turn]
        if changed.restarted:
            self.turns.pop(event.turn).question = None
            self.restart_counts[event.turn] += 1
            self.notes = {key: note for key, note in self.notes.items() if key[0] != event.turn}
        turn.request_hash, turn.edited_inputs = changed.request_hash, ""
        if not turn.is_complete:
            turn.agent = changed.agent

    def _on_model_replied(self, event: pb.Event, reply: pb.ModelReplied) -> None:
        self._add_call_usage(event, reply.call).add_model_reply(event)
        self._serial_call_timer.end_series(event.turn)

    def _on_model_failed(self, event: pb.Event, failure: pb.Failure) -> None:
        self._add_call_usage(event, failure.call)

    def _on_tool_started(self, event: pb.Event, _: pb.ToolCall) -> None:
        self.turns[event.turn].start_call(event)

    def _on_tool_revoked(self, event: pb.Event, revoked: pb.ToolRevoked) -> None:
        turn = self.turns[event.turn]
        turn.revoke_call(revoked.call_id)
        if event.number <= self.started.forked_at:
            # The call was not in flight at the fork, so each run has its own.
            turn.idempotency_keys.pop(revoked.call_id, None)

    def _on_tool_finished(self, event: pb.Event, result: pb.ToolFinished) -> None:
        turn = self.turns[event.turn]
        call = turn.side_effects.get(result.call_id)
        is_serial = call and not (call.concurrent or call.id in turn.approvals)
        if is_serial and turn.uses_model and event.number > self.started.forked_at:
            self._serial_call_timer.add_call(event.turn, result)
        else:
            self._serial_call_timer.end_series(event.turn)
        turn.finish_call(event)
        self._tool_warnings.update(dict.fromkeys(result.warnings))
        self._tool_files.update((file.name, file) for file in result.files)

    def _on_turn_retried(self, event: pb.Event, failure: pb.Failure) -> None:
        self._add_call_usage(event, failure.call).add_failed_attempt(failure)

    def _on_turn_finished(self, event: pb.Event, finished: pb.TurnFinished) -> None:
        turn = self._add_call_usage(event, finished.call)
        turn.finished, turn.end_number = finished, event.number
        turn.pending_calls.clear()

    def _on_turn_failed(self, event: pb.Event, failure: pb.Failure) -> None:
        turn = self._add_call_usage(event, failure.call)
        turn.steps.append(event)
        turn.failure, turn.end_number = failure, event.number
        turn.rejection_count = turn.lost_connection_count = 0

    def _on_noted(self, event: pb.Event, note: pb.Note) -> None:
        self.notes[event.turn, note.kind] = note.json

    def _on_asked(self, event: pb.Event, question: pb.Question) -> None:
        turn = self.turns_by_question[question.id] = self.turns.setdefault(event.turn, TurnRecord())
        turn.question, turn.answer = question, None
        self.approver_roles.add(question.approvers)

    def _on_answered(self, event: pb.Event, answer: pb.Answer) -> None:
        turn = self.turns_by_question[answer.question_id]
        if turn.is_consent_inherited and answer.text == DENY:
            for other_turn in self.turns.values():
                if (other_turn.start_number or other_turn.end_number) > turn.end_number:
                    other_turn.is_superseded = True
        self.approver_roles.add(answer.approvers)
        turn.set_answer(event, is_copied=event.number <= self.started.forked_at)
        self.state = pb.RUN_STATE_RUNNING

    # Keyed by the field name in the `Event.kind` oneof. Other kinds change only `last_event`.
    _EVENT_HANDLERS: ClassVar[dict[str, _EventHandler]] = {
        "run_started": _on_run_started,
        "run_waiting": _on_run_waiting,
        "run_resumed": _on_run_resumed,
        "run_ended": _on_run_ended,
        "turn_started": _on_turn_started,
        "model_replied": _on_model_replied,
        "model_failed": _on_model_failed,
        "tool_started": _on_tool_started,
        "tool_finished": _on_tool_finished,
        "turn_retried": _on_turn_retried,
        "turn_finished": _on_turn_finished,
        "turn_failed": _on_turn_failed,
        "turn_changed": _on_turn_changed,
        "tool_revoked": _on_tool_revoked,
        "noted": _on_noted,
        "asked": _on_asked,
        "answered": _on_answered,
    }

    def _add_call_usage(self, event: pb.Event, call: pb.ModelCall) -> TurnRecord:
        """Add the usage of `call` to the totals, and return the record of the event's turn."""
        if call.HasField("usage"):
            for totals in self._select_usage_totals(event):
                totals.add_usage(call.usage)
        return self.turns[event.turn]

    def _select_usage_totals(self, event: pb.Event) -> tuple[UsageTotals, ...]:
        """Return the run's and the agent's totals, or none for an event that a fork copied."""
        if event.number <= self.started.forked_at:
            return ()
        agent = self.turns[event.turn].agent
        if agent not in self._usage_by_agent:
            self._usage_by_agent[agent] = UsageTotals()
        return self.usage, self._usage_by_agent[agent]
