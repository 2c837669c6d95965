"""Serves the handlers of `OrchestratorApi` over gRPC."""

import contextlib
import functools
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from coterie._internal.rpc import grpc_server
from coterie.errors import CoterieError
from coterie_orchestrator.api import SERVICE_DESCRIPTOR, OrchestratorApi


def create_grpc_server(api: OrchestratorApi) -> grpc_server.GrpcServer:
    return grpc_server.GrpcServer(
        SERVICE_DESCRIPTOR, lambda method: functools.partial(_handle_call, api, method)
    )


async def _handle_call(
    api: OrchestratorApi,
    method: MethodDescriptor,
    request: Any,
    context: grpc.aio.ServicerContext[Any, Any],
) -> Any:
    handler, metadata = api.handlers[method.name], grpc_server.get_request_metadata(context)
    try:
        caller = await api.tokens.authenticate_caller(
            metadata.get("authorization", ""), metadata.get("traceparent", "")
        )
        if not method.server_streaming:
            return await handler(caller, request)
        async with contextlib.aclosing(handler(caller, request)) as responses:
            async for response in responses:
                # The response with `run` is the last, and the server sends the return value.
                if response.HasField("run"):
                    return response
                await grpc_server.write_response(context, response)
    except CoterieError as error:
        await grpc_server.abort_call(context, error)
    return None
