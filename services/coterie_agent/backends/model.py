"""The agent loop: call the model and execute its tool calls until it returns a valid reply."""

import asyncio
import logging

from coterie._internal.telemetry import spans
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import BudgetRequest, Pause
from coterie_agent.backends.base import TurnBackend
from coterie_agent.backends.edited_calls import annotate_edited_calls
from coterie_agent.backends.message_attributes import build_message_attributes
from coterie_agent.models import (
    InsufficientBudgetError,
    ModelChain,
    ModelClient,
    ModelError,
    ModelRequest,
)
from coterie_agent.structured_output import NotJsonError, parse_structured_output
from coterie_agent.tools.call_table import Execute

log = logging.getLogger("coterie.agent")


class ModelBackend(TurnBackend):
    async def _produce_reply(self) -> None:
        models = self._agent.models
        assert models
        repairs_left = self._request.repairs_left
        while True:
            if pause := await self._execute_pending_calls():
                return await self._responses.send_events(pause=pause)
            may_call_tools = self._count_tool_rounds() < self._agent.config.tool_rounds
            try:
                reply = await self._call_with_fallbacks(models, may_call_tools)
            except InsufficientBudgetError as error:
                return await self._responses.send_events(pause=Pause(budget_request=error.request))
            if not (reply.tool_calls and may_call_tools):
                try:
                    final_event = pb.Event(turn_finished=self._validate_reply(reply))
                    return await self._responses.send_events(final_event)
                except ValueError as error:
                    del reply.tool_calls[:]
                    reply.rejection = str(error)
                    repairs_left -= 1
            if reply.rejection and repairs_left < 0:
                # Patterns quote the message of a BAD_REPLY failure in later prompts.
                message = f"no usable reply, even when asked again: {reply.rejection}"
                failure = pb.Failure(kind=pb.FAILURE_KIND_BAD_REPLY, message=message)
                return await self.fail_turn(failure, pb.Event(model_replied=reply))
            await self._record_event(pb.Event(model_replied=reply))
            if not self._deduct_usage(reply.call.usage):
                pause = Pause(budget_request=BudgetRequest())
                return await self._responses.send_events(pause=pause)
            if self._request.single_model_call:
                self._request.tokens_left = 0

    def _deduct_usage(self, usage: pb.Usage) -> bool:
        """Subtract `usage` from the request's reservation, and return whether any remains."""
        request = self._request
        request.tokens_left -= usage.input_tokens + usage.output_tokens
        if not request.HasField("cost_left"):
            return request.tokens_left > 0
        request.cost_left -= usage.cost
        return request.tokens_left > 0 and request.cost_left > 0 and not usage.unpriced_calls

    async def _call_with_fallbacks(
        self, models: ModelChain, may_call_tools: bool
    ) -> pb.ModelReplied:
        errors: list[ModelError] = []
        previous_model = None
        for model in models.iter_candidates():
            if previous_model:
                await self._record_model_failure(previous_model, errors[-1].failure)
            previous_model = model
            try:
                return await self._call_model(model, may_call_tools)
            except InsufficientBudgetError as error:
                if not (error.request.unpriced and model.fallback_number):
                    raise
                message = (
                    f"The run has a cost limit, and {model.name} has no price; set its `prices`"
                )
                errors.append(ModelError(pb.FAILURE_KIND_REFUSED, message))
            except ModelError as error:
                # A fallback that cannot take the request must not end a run that only has to wait.
                is_unusable_fallback = model.fallback_number and not error.failure.HasField("call")
                if not (error.is_outage or is_unusable_fallback):
                    raise
                errors.append(error)
        raise models.combine_errors(errors)

    async def _record_model_failure(self, model: ModelClient, failure: pb.Failure) -> None:
        event = pb.Event(model_failed=failure)
        call = event.model_failed.call
        call.model, call.api = call.model or model.name, call.api or model.api
        call.fallback_number = model.fallback_number
        self._deduct_usage(failure.call.usage)
        await self._responses.send_events(event)

    async def _call_model(self, model: ModelClient, may_call_tools: bool) -> pb.ModelReplied:
        request, redactor = self._request, self._agent.redactor
        model_request = ModelRequest(
            system_prompt=self._build_system_prompt(),
            earlier_exchanges=request.earlier,
            prompt=request.prompt,
            task=request.prompt[request.task_start : request.task_end],
            history=annotate_edited_calls(self._history),
            tools=self._agent.tools.registry.schemas,
            may_call_tools=may_call_tools,
            reply_schema=request.reply_schema,
            tokens_left=request.tokens_left,
            cost_left=request.cost_left if request.HasField("cost_left") else None,
            min_output_tokens=request.min_output_tokens,
        )
        with spans.ChatSpan(
            self._span, model.name, model.provider, model.host, model.port, model.fallback_number
        ) as span:
            try:
                with model.circuit_breaker.record_outcome():
                    completion = await model.create_completion(
                        model_request, self._responses.queue_delta
                    )
            except InsufficientBudgetError:
                span.discard()
                raise
            except ModelError as error:
                redactor.redact_message(error.failure)
                span.record_failure(error.failure)
                raise
            reply = completion.reply
            if self._agent.conversation_redactor.redact_message(reply):
                log.warning("a secret in the model's reply in turn %s was masked", request.turn)
            span.record_reply(
                reply.call,
                completion.response_id,
                completion.first_chunk_seconds,
                lambda: build_message_attributes(completion),
            )
        if completion.truncation:
            await self._responses.send_events(pb.Event(history_shortened=completion.truncation))
        return reply

    def _validate_reply(self, reply: pb.ModelReplied) -> pb.TurnFinished:
        """Convert a final reply, or raise `ValueError` with a message for the model."""
        request = self._request
        if reply.rejection:
            raise ValueError(reply.rejection)
        if reply.tool_calls:
            raise ValueError("No more tool calls are allowed. Answer with what you have.")
        if not reply.text.strip():
            raise ValueError("The reply was empty.")
        if request.reply_schema:
            try:
                output_json = parse_structured_output(
                    reply.text, request.reply_schema, whole_only=request.accept_text
                )
                return pb.TurnFinished(json=output_json, call=reply.call)
            except NotJsonError:
                if not request.accept_text:
                    raise
        return pb.TurnFinished(text=reply.text, call=reply.call)

    async def _execute_pending_calls(self) -> Pause | None:
        """Execute the pending tool calls in batches, up to the first that requires a pause."""
        calls = self._list_pending_calls()
        while calls:
            batch = self._tool_executor.start_next_batch(calls)
            if isinstance(batch, Pause):
                return batch
            # One call's unknown outcome must not discard the results of the others.
            for error in await asyncio.gather(
                *map(self._record_result, batch), return_exceptions=True
            ):
                if error:
                    raise error
            calls = calls[len(batch) :]
        return None

    async def _record_result(self, execute: Execute) -> None:
        await self._record_event(pb.Event(tool_finished=(await execute()).result))

    async def _record_event(self, event: pb.Event) -> None:
        self._history.append(event)
        await self._responses.send_events(event)

    def _list_pending_calls(self) -> list[pb.ToolCall]:
        finished_ids = {event.tool_finished.call_id for event in self._history}
        calls = [call for event in self._history for call in event.model_replied.tool_calls]
        return [call for call in calls if call.id not in finished_ids]

    def _count_tool_rounds(self) -> int:
        return sum(bool(event.model_replied.tool_calls) for event in self._history)

    def _build_system_prompt(self) -> str:
        config, language = self._agent.config, self._request.language
        instructions = config.get_instructions(language)
        suffix = f"Today is {self._request.date}."
        if language and (instructions is None or isinstance(config.instructions, str)):
            instructions = config.get_instructions("")
            suffix += f" Reply in the language whose code is {language}."
        return f"{instructions}\n\n{suffix}".lstrip()
