"""Executes one turn to completion, across pauses, retries, reply repairs and restarts.

Each loop iteration reads the turn's state from its journaled record, so a resumed turn needs no
separate code path.
"""

import asyncio
import time
from dataclasses import dataclass

from coterie._internal.limit_fields import LIMIT_FIELDS
from coterie._internal.telemetry import metrics
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import BudgetRequest, Pause
from coterie_orchestrator.agents.approver_roles import ApproverRoles
from coterie_orchestrator.agents.grpc_client import GrpcAgentClient
from coterie_orchestrator.agents.replicas import Replica
from coterie_orchestrator.engine import budget
from coterie_orchestrator.engine.divergence import DivergenceGuard
from coterie_orchestrator.engine.idle_detector import BranchBlockedError
from coterie_orchestrator.engine.reservations import BudgetNeed, BudgetPool, Reservation
from coterie_orchestrator.engine.retry_policy import RetryPolicy
from coterie_orchestrator.engine.run_recorder import RunRecorder
from coterie_orchestrator.engine.side_effects import SideEffectCoordinator, cancel_pending_calls
from coterie_orchestrator.engine.turn_attempt import AttemptResult, TurnAttempt
from coterie_orchestrator.engine.turn_record import TurnRecord
from coterie_orchestrator.engine.turn_spec import TurnSpec

_MAX_LOST_CONNECTIONS = 10
_OUTPUT_CAP_GROWTH = 4


@dataclass(slots=True)
class RunScope:
    """What the turns of one execution of a run share."""

    recorder: RunRecorder
    budget_pool: BudgetPool
    divergence_guard: DivergenceGuard
    approver_roles: ApproverRoles
    is_draining: bool = False
    """Whether the process is shutting down, so that no new attempt may start."""


class TurnExecutor:
    def __init__(self, scope: RunScope, client: GrpcAgentClient, spec: TurnSpec) -> None:
        self._scope, self._client, self._spec = scope, client, spec
        self._recorder, self._projection = scope.recorder, scope.recorder.projection
        self._key = spec.request.turn
        self._side_effects = SideEffectCoordinator(
            scope.recorder, client, self._key, scope.approver_roles
        )
        self._retry_policy = RetryPolicy(spec.max_retries)
        self._replica: Replica | None = None
        self._reservation: Reservation | None = None
        self._budget_need = BudgetNeed(BudgetRequest(), spec.max_output_tokens)
        self._attempt_count = 0

    @property
    def _record(self) -> TurnRecord:
        return self._projection.turns[self._key]

    async def execute_turn(self) -> None:
        """Return once the turn's reply or failure is committed, or raise `BranchBlockedError`."""
        start_time, pause = time.perf_counter(), None
        while not (record := self._projection.turns.get(self._key)) or not record.is_complete:
            if record and (failure := await self._side_effects.resolve_pending_calls()):
                await self._backoff_or_fail(failure)
                continue
            result, pause = await self._make_attempt(pause), None
            if isinstance(result, Pause):
                pause = await self._handle_pause(result)
            elif result:
                await self._handle_failure(result)
        await self._recorder.writer.commit()
        seconds, team = time.perf_counter() - start_time, self._projection.started.team
        metrics.record_turn_duration(team, self._spec.agent, seconds, failed=bool(record.failure))

    async def _make_attempt(self, pause: Pause | None) -> AttemptResult:
        """Reserve budget, and call the agent. With `pause`, authorize the calls that it names."""
        spec, pool, request = self._spec, self._scope.budget_pool, self._spec.request
        if not spec.uses_model:
            await self._select_replica(pause)
            return await self._call_agent(pause)
        rates_task = self._client.prefetch_usage_rates()
        if pool.limits_cost and not self._attempt_count:
            await asyncio.shield(rates_task)
            rates = self._client.usage_rates
            self._budget_need.request.output_token_cost = rates.output_token_cost
        reservation = self._reservation = await pool.reserve_budget(self._budget_need)
        try:
            # After reserving, since waiting for a connection would separate simultaneous branches.
            await self._select_replica(pause)
            is_new_turn = self._key not in self._projection.turns
            if limit := budget.find_reached_limit(self._projection, new_turn=is_new_turn):
                raise BranchBlockedError(limit)
            request.tokens_left, request.single_model_call = reservation.tokens, pool.has_waiters
            request.min_output_tokens = reservation.min_output_tokens
            if pool.limits_cost:
                request.cost_left = reservation.cost
            return await self._call_agent(pause)
        finally:
            if self._reservation:
                pool.release_reservation(reservation)

    async def _select_replica(self, pause: Pause | None) -> None:
        """An authorization goes to the replica that paused."""
        if not pause:
            self._replica = await self._client.replicas.select_replica()

    async def _call_agent(self, pause: Pause | None) -> AttemptResult:
        spec, recorder, replica = self._spec, self._recorder, self._replica
        if self._scope.is_draining:
            raise BranchBlockedError
        if self._key not in self._projection.turns:
            started = pb.TurnStarted(
                agent=spec.agent, request_hash=spec.request_hash, uses_model=spec.uses_model
            )
            recorder.record_event(self._key, turn_started=started)
        if not replica:
            return self._client.build_unavailable_failure(self._client.replicas.resolution_error)
        spec.request.ClearField("go_ahead")
        if pause:
            spec.request.go_ahead.CopyFrom(self._side_effects.record_intents(pause))
            await recorder.writer.commit()
            if not replica.is_connected:
                return pause  # The authorization was never sent, so it is revoked.
        self._attempt_count += 1
        attempt = TurnAttempt(recorder, self._client, spec, self._handle_step)
        try:
            return await attempt.call_agent(replica, self._attempt_count)
        except asyncio.CancelledError:
            # After a shutdown, the next executor counts the call.
            if not self._scope.is_draining and (lost_call := attempt.estimate_lost_call()):
                failure = pb.Failure(message="the model call was stopped", call=lost_call)
                recorder.record_event(self._key, turn_retried=failure)
            raise

    def _handle_step(self, event: pb.Event) -> None:
        # The other kinds recur in each failing attempt, which would then be retried forever.
        if event.WhichOneof("kind") in ("model_replied", "tool_finished"):
            self._retry_policy.reset()
        pool, reservation = self._scope.budget_pool, self._reservation
        if reservation and event.HasField("model_failed"):
            pool.settle_usage(reservation, event.model_failed.call.usage)
        elif reservation and event.HasField("model_replied"):
            pool.settle_usage(reservation, event.model_replied.call.usage)
            if self._spec.request.single_model_call:
                # The waiting turns need not also wait for this reply's tool calls.
                pool.release_reservation(reservation)
                self._reservation = None

    async def _handle_pause(self, pause: Pause) -> Pause | None:
        """Return `pause` if its calls are to be authorized next."""
        if pause.HasField("budget_request"):
            self._handle_budget_request(pause.budget_request)
        elif failure := self._side_effects.revoke_unstarted_calls(pause):
            await self._backoff_or_fail(failure)
        elif not self._record.pending_calls:
            await self._scope.divergence_guard.wait_for_stored_effects(self._key, pause.call)
            self._side_effects.check_consent(pause)
            return pause
        return None

    def _handle_budget_request(self, needed: BudgetRequest) -> None:
        if needed.unpriced:
            raise BranchBlockedError(budget.UNKNOWN_PRICE)
        if not (input_tokens := needed.input_tokens):
            return
        if reservation := self._reservation:
            has_tokens = input_tokens < budget.get_remaining_tokens(self._projection)
            stop_reason = pb.STOP_REASON_COST_LIMIT if has_tokens else pb.STOP_REASON_TOKEN_LIMIT
            explanation = f"The input of turn {self._key} is estimated at {input_tokens} tokens."
            pool = self._scope.budget_pool
            if cause := pool.find_stop_cause(reservation, stop_reason, explanation):
                raise BranchBlockedError(cause)
        self._budget_need.request = needed

    async def _handle_failure(self, failure: pb.Failure) -> None:
        record, usage = self._record, failure.call.usage
        has_unknown_outcome = record.pending_calls.keys() & record.side_effects.keys()
        token_count = usage.input_tokens + usage.output_tokens
        if has_unknown_outcome and failure.kind != pb.FAILURE_KIND_HANDLER:
            self._recorder.record_event(self._key, turn_retried=failure)
            if failure.kind == pb.FAILURE_KIND_TIMEOUT and failure.retryable:
                await cancel_pending_calls(self._projection, {record.agent: self._client}, [record])
        elif self._reservation and (
            failure.limit in LIMIT_FIELDS
            or (failure.kind == pb.FAILURE_KIND_CUT_OFF and token_count >= self._reservation.tokens)
        ):
            # A reply that its share of the budget truncated is not a failure of the turn.
            self._recorder.record_event(self._key, turn_retried=failure)
            stop_reason = failure.limit or pb.STOP_REASON_TOKEN_LIMIT
            if cause := self._scope.budget_pool.find_stop_cause(self._reservation, stop_reason):
                raise BranchBlockedError(cause)
            output_tokens = max(usage.output_tokens, self._reservation.min_output_tokens)
            self._budget_need.min_output_tokens = _OUTPUT_CAP_GROWTH * output_tokens
            self._budget_need.max_output_tokens = None
        elif failure.connection_lost and record.lost_connection_count >= _MAX_LOST_CONNECTIONS:
            tool_names = ", ".join(dict.fromkeys(record.unfinished_call_names.values()))
            failure.retryable = False
            failure.message = (
                f"lost its connection in {_MAX_LOST_CONNECTIONS + 1} attempts at turn {self._key}"
                + (f", which calls {tool_names}" if tool_names else "")
            )
            await self._backoff_or_fail(failure)
        else:
            await self._backoff_or_fail(failure)

    async def _backoff_or_fail(self, failure: pb.Failure) -> None:
        delay = self._retry_policy.record_failure(failure)
        remaining_seconds = self._recorder.get_remaining_seconds()
        if delay is None or (failure.retry_after_seconds and delay > remaining_seconds):
            self._recorder.record_event(self._key, turn_failed=failure)
        else:
            failure.retry_after_seconds = delay
            self._recorder.record_event(self._key, turn_retried=failure)
            await asyncio.sleep(delay)
