"""The part of a pattern's `run` argument that live execution and replay share."""

import asyncio
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from coterie._internal import limits
from coterie._internal.config.validation import format_validation_error
from coterie._internal.json_schema import build_json_schema
from coterie._internal.names import normalize_name
from coterie.pattern import Outcome, Reply, ReplyT, ResultT, TurnError
from coterie.team import Team
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import ToolLimits, TurnRequest
from coterie_orchestrator.engine import questions
from coterie_orchestrator.engine.run_projection import RunProjection
from coterie_orchestrator.engine.serialization import serialize_json
from coterie_orchestrator.engine.turn_record import APPROVE, TurnRecord
from coterie_orchestrator.engine.turn_spec import TurnSpec, compute_request_hash
from coterie_orchestrator.journal.token_queries import get_owner_key


class BaseRunContext(ABC):
    """Implements `coterie.pattern.RunContext`. A subclass executes each turn, or replays it."""

    def __init__(self, team: Team, projection: RunProjection) -> None:
        self.team = team
        self.task = projection.started.task
        self.language = projection.started.language
        self.graph = projection.started.graph
        self.draft = Outcome()
        self._projection = projection
        self._used_keys: set[str] = set()

    @abstractmethod
    async def _complete_turn(self, spec: TurnSpec) -> None:
        """Return once the projection has the turn's reply or failure."""

    @abstractmethod
    async def _wait_for_answer(self, key: str, question: pb.Question) -> None:
        """Return if the projection has the answer. Otherwise, suspend the branch."""

    @abstractmethod
    def _handle_note(self, key: str, note: pb.Note) -> None: ...

    async def turn(
        self,
        key: str,
        agent: str,
        prompt: str | Mapping[str, Any],
        *,
        params: Mapping[str, Any] | None = None,
        tool_limits: Mapping[str, ToolLimits] | None = None,
        timeout_seconds: float | None = None,
        max_retries: int | None = None,
    ) -> Reply:
        request = self._build_request(key, agent, prompt)
        if params:
            request.params = serialize_json(params)
        for tool_name, requested_limits in (tool_limits or {}).items():
            request.tool_limits[tool_name].CopyFrom(requested_limits)
        (text, output), record = await self._run_turn(
            agent, request, _parse_untyped_reply, timeout_seconds, max_retries
        )
        return Reply(text, output, list(record.tool_results))

    async def typed_turn(
        self,
        key: str,
        agent: str,
        prompt: str,
        reply: type[ReplyT],
        *,
        from_text: Callable[[str], ReplyT] | None = None,
    ) -> ReplyT:
        def parse_typed_reply(finished: pb.TurnFinished) -> ReplyT:
            try:
                if from_text and not finished.json:
                    return from_text(finished.text)
                return reply.model_validate_json(finished.json or finished.text)
            except ValidationError as error:
                raise ValueError(format_validation_error(error)) from None

        request = self._build_request(key, agent, prompt)
        request.reply_schema = _serialize_reply_schema(reply)
        request.accept_text = from_text is not None
        return (await self._run_turn(agent, request, parse_typed_reply))[0]

    async def together(self, work: Iterable[Awaitable[ResultT]]) -> list[ResultT]:
        results = await asyncio.gather(*work, return_exceptions=True)
        errors = [result for result in results if isinstance(result, BaseException)]
        if not errors:
            return [result for result in results if not isinstance(result, BaseException)]
        if isinstance(errors[0], TurnError):
            turn_errors = [error for error in errors if isinstance(error, TurnError)]
            failed_keys = [key for error in turn_errors for key in error.turns]
            errors[0].turns = list(dict.fromkeys(failed_keys))
        raise errors[0]

    def note(self, key: str, kind: str, content: BaseModel | Mapping[str, Any]) -> None:
        self._handle_note(key, pb.Note(kind=kind, json=serialize_json(content)))

    async def sign_off(self, key: str, text: str) -> str | None:
        # The suffix lets a plan's turn and its sign-off use the same `key`.
        key = self._reserve_key(f"{key}#sign-off")
        await self._wait_for_answer(key, questions.build_sign_off_question(text))
        answer = self._projection.turns[key].answer
        assert answer
        if answer.text == APPROVE:
            return None
        return answer.comment or "No reason was given."

    def iterations(self, configured: int) -> int:
        return min(configured, self._projection.started.limits.iterations or configured)

    def _build_request(self, key: str, agent: str, prompt: str | Mapping[str, Any]) -> TurnRequest:
        started = self._projection.started
        request = TurnRequest(run_id=self._projection.run_id, turn=self._reserve_key(key))
        request.owner = get_owner_key(started)
        if self.team.get_agent(agent).handler:
            request.inputs = serialize_json({"task": prompt} if isinstance(prompt, str) else prompt)
        else:
            request.prompt = text = prompt if isinstance(prompt, str) else _format_sections(prompt)
            if (task_start := text.find(self.task)) >= 0:
                request.task_start, request.task_end = task_start, task_start + len(self.task)
            request.language, request.date = started.language, started.date
            request.earlier.extend(started.earlier)
        return request

    async def _run_turn(
        self,
        agent: str,
        request: TurnRequest,
        parse_reply: Callable[[pb.TurnFinished], ResultT],
        timeout_seconds: float | None = None,
        max_retries: int | None = None,
    ) -> tuple[ResultT, TurnRecord]:
        """Return the parsed reply and the turn's record, or raise `TurnError`."""
        agent = normalize_name(agent)
        agent_config = self.team.agents[agent]
        spec = TurnSpec(
            agent=agent,
            uses_model=not agent_config.handler,
            request=request,
            request_hash=compute_request_hash(agent, request),
            parse_reply=parse_reply,
            timeout_seconds=timeout_seconds or agent_config.timeout_seconds,
            max_retries=agent_config.max_retries if max_retries is None else max_retries,
            max_output_tokens=agent_config.model.max_tokens,
        )
        await self._complete_turn(spec)
        record = self._projection.turns[request.turn]
        if record.finished:
            return parse_reply(record.finished), record
        assert record.failure
        rejected_texts = [
            step.model_replied.text for step in record.steps if step.model_replied.rejection
        ]
        last_text = rejected_texts[-1] if rejected_texts else ""
        raise TurnError(request.turn, agent, record.failure, last_text, record.tool_results)

    def _reserve_key(self, key: str) -> str:
        if key in self._used_keys or not key:
            raise ValueError(f"a turn's key must be non-empty and unique in the run; got {key!r}")
        self._used_keys.add(key)
        return key


def _parse_untyped_reply(finished: pb.TurnFinished) -> tuple[str, dict[str, Any]]:
    """Return the values of `Reply.text` and `Reply.output`."""
    if not finished.json:
        return finished.text, {"text": finished.text}
    try:
        output = json.loads(finished.json)
    except RecursionError:
        raise ValueError(
            f"the output nests deeper than {limits.MAX_NESTING_DEPTH} levels"
        ) from None
    if not isinstance(output, dict):
        raise ValueError("the output is not a JSON object")
    text = output.get("text")
    return text if isinstance(text, str) else finished.json, output


def _format_sections(inputs: Mapping[str, Any]) -> str:
    texts = {
        name: value if isinstance(value, str) else serialize_json(value)
        for name, value in inputs.items()
    }
    if len(texts) == 1 and texts.keys() <= {"task", "text", "prompt"}:
        return next(iter(texts.values()))
    return "\n\n".join(f"## {name}\n{text}" for name, text in texts.items())


@functools.lru_cache(maxsize=256)
def _serialize_reply_schema(reply_type: type[BaseModel]) -> str:
    return serialize_json(build_json_schema(reply_type))
