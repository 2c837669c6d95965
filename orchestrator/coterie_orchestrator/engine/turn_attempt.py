"""One `Turn` RPC: sends the turn's history, and journals the events that the agent streams."""

import time
from collections.abc import Callable

import grpc

from coterie._internal.agent_protocol import CLOCK_METADATA_KEY
from coterie._internal.telemetry import spans
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import Pause, TurnResponse
from coterie_orchestrator.agents.grpc_client import GrpcAgentClient, TurnStream
from coterie_orchestrator.agents.replicas import Replica
from coterie_orchestrator.engine import budget
from coterie_orchestrator.engine.run_recorder import RunRecorder
from coterie_orchestrator.engine.turn_spec import TurnSpec

AttemptResult = Pause | pb.Failure | None
"""`None` means that the turn's record holds the result."""

_MAX_REPLY_REPAIRS = 2
_STEP_EVENT_KINDS = ("model_replied", "model_failed", "tool_finished", "history_shortened")
# After this many lost connections, the turn's tool calls are suspected of crashing the agent.
_ISOLATION_THRESHOLD = 2


class TurnAttempt:
    def __init__(
        self,
        recorder: RunRecorder,
        client: GrpcAgentClient,
        spec: TurnSpec,
        on_step: Callable[[pb.Event], None],
    ) -> None:
        self._recorder, self._client, self._spec, self._on_step = recorder, client, spec, on_step
        self._key = spec.request.turn
        self._record = recorder.projection.turns[self._key]
        self._was_sent = False
        self._streamed_bytes = 0

    async def call_agent(self, replica: Replica, attempt_number: int) -> AttemptResult:
        spec, projection = self._spec, self._recorder.projection
        await self._prepare_request(replica)
        with spans.start_agent_client_span(
            projection.started.traceparent, projection.run_id, self._key, spec.agent, attempt_number
        ) as span:
            self._was_sent = replica.is_connected
            stream = self._client.start_turn(
                replica, spec.request, span.traceparent, spec.timeout_seconds
            )
            try:
                result = await self._consume_stream(stream)
            except grpc.aio.AioRpcError as error:
                result = self._translate_error(error, replica)
            finally:
                stream.cancel()
            if isinstance(result, pb.Failure):
                span.record_failure(result)
            return result

    def estimate_lost_call(self) -> pb.ModelCall | None:
        """Return the usage of the model call that may be in flight, if there is one."""
        if not (self._was_sent and self._record.awaits_model):
            return None
        return budget.estimate_lost_call(
            self._spec.request, self._record, self._client.usage_rates, self._streamed_bytes
        )

    async def _prepare_request(self, replica: Replica) -> None:
        request, record, writer = self._spec.request, self._record, self._recorder.writer
        if record.steps:
            await writer.commit()
            del request.history[:]
            request.history.extend(record.steps)
        if record.edited_inputs:
            request.inputs = record.edited_inputs
        request.ClearField("expire_time")
        if not request.HasField("go_ahead") and (lease_expiry := await writer.get_lease_expiry()):
            request.expire_time.FromNanoseconds(int(lease_expiry * 1e9) + replica.clock_offset_ns)
        request.repairs_left = _MAX_REPLY_REPAIRS - record.rejection_count
        request.isolate_tools = record.lost_connection_count >= _ISOLATION_THRESHOLD

    async def _consume_stream(self, stream: TurnStream) -> AttemptResult:
        while isinstance(response := await stream.read(), TurnResponse):
            for event in response.events:
                kind = event.WhichOneof("kind")
                if kind == "delta":
                    event.number, event.turn = 0, self._key
                    self._streamed_bytes += event.delta.ByteSize()
                    self._recorder.writer.publish_delta(event)
                elif kind in _STEP_EVENT_KINDS:
                    self._recorder.stamp_and_append(self._key, event)
                    self._streamed_bytes = 0
                    self._on_step(event)
                elif kind == "turn_finished":
                    return self._validate_and_record_reply(event)
                elif kind == "turn_failed":
                    return event.turn_failed
            if response.HasField("pause"):
                return response.pause
        return self._client.build_unavailable_failure("the stream ended before the turn finished")

    def _translate_error(self, error: grpc.aio.AioRpcError, replica: Replica) -> pb.Failure:
        failure = self._client.translate_rpc_error(error)
        agent_time = dict(iter(error.trailing_metadata() or ())).get(CLOCK_METADATA_KEY)
        if agent_time and agent_time.isdigit():
            replica.clock_offset_ns = int(agent_time) - time.time_ns()
        elif failure.kind in (pb.FAILURE_KIND_AGENT_UNAVAILABLE, pb.FAILURE_KIND_TIMEOUT):
            is_timeout = failure.kind == pb.FAILURE_KIND_TIMEOUT
            failure.connection_lost = self._was_sent and not is_timeout
            if is_timeout and self._spec.timeout_seconds:
                failure.message = f"timed out after {self._spec.timeout_seconds:g} s"
            if lost_call := self.estimate_lost_call():
                failure.call.CopyFrom(lost_call)
        return failure

    def _validate_and_record_reply(self, event: pb.Event) -> pb.Failure | None:
        reply = event.turn_finished
        try:
            self._spec.parse_reply(reply)
        except ValueError as error:
            if self._spec.uses_model:
                rejected_reply = pb.ModelReplied(
                    text=reply.json or reply.text, rejection=str(error), call=reply.call
                )
                self._recorder.record_event(self._key, model_replied=rejected_reply)
                if self._record.rejection_count <= _MAX_REPLY_REPAIRS:
                    return None
            return pb.Failure(kind=pb.FAILURE_KIND_BAD_REPLY, message=f"no usable reply: {error}")
        self._recorder.stamp_and_append(self._key, event)
        return None
