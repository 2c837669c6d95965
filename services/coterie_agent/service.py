"""The agent's gRPC service."""

import functools
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

import grpc

from coterie._internal import fair_share, json_logging
from coterie._internal.agent_protocol import CLOCK_METADATA_KEY
from coterie._internal.rpc import grpc_server
from coterie._internal.rpc.credentials import CredentialVerifier
from coterie._internal.telemetry import spans
from coterie.errors import CoterieError, Unavailable
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import (
    AgentInfo,
    AttachCallRequest,
    AttachCallResponse,
    DescribeRequest,
    TurnRequest,
    TurnResponse,
    ValidateCallRequest,
    ValidateCallResponse,
)
from coterie_agent.backends import create_backend
from coterie_agent.loaded_agent import LoadedAgent
from coterie_agent.response_stream import TurnResponseStream
from coterie_agent.sandbox.confinement import Confinement

log = logging.getLogger("coterie.agent")

ServicerContext = grpc.aio.ServicerContext[Any, Any]


class AgentService:
    def __init__(
        self, agent: LoadedAgent, verifier: CredentialVerifier, confinement: Confinement
    ) -> None:
        self._agent, self._verifier, self._confinement = agent, verifier, confinement
        self.rpc_handlers: dict[str, grpc_server.RpcHandler] = {
            "Turn": self._execute_turn,
            "AttachCall": self._attach_call,
            "ValidateCall": self._validate_call,
            "Describe": self._describe_agent,
        }

    async def _execute_turn(self, request: TurnRequest, context: ServicerContext) -> TurnResponse:
        agent = self._agent
        metadata = await self._authenticate_call(context)
        traceparent = spans.sanitize_traceparent(metadata.get("traceparent", ""))
        if 0 < request.expire_time.ToNanoseconds() < time.time_ns():
            message = (
                "the request arrived too late, after its expire_time; "
                "check for clock skew between the hosts"
            )
            context.set_trailing_metadata([(CLOCK_METADATA_KEY, str(time.time_ns()))])
            await grpc_server.abort_call(context, Unavailable(message))
        json_logging.current_run.set((request.run_id, traceparent))
        fair_share.current_owner.set(request.owner)
        if agent.conversation_redactor.redact_message(request):
            log.warning("a secret in the input of turn %s was masked", request.turn)
        provider = agent.models.primary.provider if agent.models else "coterie"
        write_response = functools.partial(grpc_server.write_response, context)
        responses = TurnResponseStream(write_response, agent.conversation_redactor)
        with spans.start_agent_server_span(
            traceparent, request.run_id, request.turn, agent.name, provider
        ) as span:
            backend = create_backend(agent, request, responses, span)
            try:
                await backend.execute_turn()
            except grpc.aio.BaseError:
                pass  # The orchestrator closed the stream.
            except Exception as error:
                log.exception("unhandled exception in turn %s", request.turn)
                failure = pb.Failure(kind=pb.FAILURE_KIND_INTERNAL, message=repr(error))
                await backend.fail_turn(failure)
            finally:
                responses.close()
        return responses.final_response

    async def _attach_call(
        self, request: AttachCallRequest, context: ServicerContext
    ) -> AttachCallResponse:
        await self._authenticate_call(context)
        return await self._agent.tools.call_table.attach_call(request)

    async def _validate_call(
        self, request: ValidateCallRequest, context: ServicerContext
    ) -> ValidateCallResponse:
        await self._authenticate_call(context)
        error = self._agent.tools.registry.validate_call(request.name, request.arguments)
        return ValidateCallResponse(error=self._agent.redactor.redact_text(error))

    async def _describe_agent(
        self, request: DescribeRequest, context: ServicerContext
    ) -> AgentInfo:
        await self._authenticate_call(context)
        agent = self._agent
        info = AgentInfo(
            name=agent.name,
            description=agent.config.description,
            model=agent.models.primary.name if agent.models else "",
            handler=agent.config.handler.name if agent.config.handler else "",
            tools=agent.tools.registry.tools,
            secrets=filter(os.getenv, agent.config.list_secret_names(os.environ)),
            confinement=self._confinement.level,
            confinement_gaps=self._confinement.gaps,
        )
        if request.probe and agent.models:
            problems = await agent.models.probe_endpoints()
            info.problem = agent.redactor.redact_text("\n".join(problems))
        if request.include_usage_rates and agent.models:
            instructions = agent.config.get_instructions("") or ""
            rates = await agent.models.primary.get_usage_rates(
                instructions, agent.tools.registry.schemas
            )
            info.usage_rates.CopyFrom(rates)
        info.healthy = not info.problem
        return info

    async def _authenticate_call(self, context: ServicerContext) -> Mapping[str, str]:
        """Return the call's metadata, or abort the call if its credential is invalid."""
        metadata = grpc_server.get_request_metadata(context)
        try:
            self._verifier.verify_header(metadata.get("authorization", ""))
        except CoterieError as error:
            await grpc_server.abort_call(context, error)
        return metadata
