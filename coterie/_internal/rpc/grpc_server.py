"""A gRPC server with health checks, reflection and graceful shutdown."""

import functools
import gc
import resource
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from coterie._internal.addresses import replace_port
from coterie._internal.rpc import transport
from coterie.errors import CoterieError, InvalidInput

# The status message is sent as metadata, and gRPC rejects metadata over 8 KiB.
_MAX_STATUS_MESSAGE_LENGTH = 800
_MIN_OPEN_FILE_LIMIT = 10_240

RpcHandler = Callable[[Any, grpc.aio.ServicerContext[Any, Any]], Awaitable[Message]]


class GrpcServer:
    """A streaming handler returns its last response, and sends earlier ones with `write_response`.

    gRPC sends the returned response in one packet with the status, which saves a wake-up at both
    ends. On the wire, the call is an ordinary stream.
    """

    def __init__(
        self,
        service: ServiceDescriptor,
        get_handler: Callable[[MethodDescriptor], RpcHandler],
    ) -> None:
        self._server = grpc.aio.server(options=transport.SERVER_OPTIONS)
        self._service_name = service.full_name
        self._health = health.aio.HealthServicer()
        handlers: dict[str, grpc.RpcMethodHandler[Any, bytes]] = {
            method.name: grpc.unary_unary_rpc_method_handler(
                functools.partial(_call_and_serialize, get_handler(method)),
                GetMessageClass(method.input_type).FromString,
            )
            for method in service.methods
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(self._service_name, handlers)]
        )

    async def start(self, address: str) -> str:
        """Listen on `address`, and return it with the bound port."""
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        service_names = [self._service_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(service_names, self._server)
        await self._health.set(self._service_name, health_pb2.HealthCheckResponse.SERVING)
        try:
            port = transport.add_server_port(self._server, address)
        except RuntimeError:
            raise InvalidInput(f"cannot listen on {address}: it is in use or invalid") from None
        await self._server.start()
        return replace_port(address, port)

    async def stop(self, grace_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)


async def _call_and_serialize(
    handler: RpcHandler, request: Any, context: grpc.aio.ServicerContext[Any, Any]
) -> bytes:
    return (await handler(request, context)).SerializeToString()


async def write_response(context: grpc.aio.ServicerContext[Any, Any], response: Message) -> None:
    await context.write(response.SerializeToString())


def tune_process() -> None:
    # With the default threshold, short-lived objects trigger a collection every few turns.
    gc.set_threshold(20_000, 10, 10)
    # Each model call uses a socket, and the default limit is often 256 or 1,024 descriptors.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = (
        _MIN_OPEN_FILE_LIMIT
        if hard_limit == resource.RLIM_INFINITY
        else min(_MIN_OPEN_FILE_LIMIT, hard_limit)
    )
    if 0 < soft_limit < new_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def get_request_metadata(context: grpc.aio.ServicerContext[Any, Any]) -> dict[str, Any]:
    return dict(context.invocation_metadata() or ())


async def abort_call(context: grpc.aio.ServicerContext[Any, Any], error: CoterieError) -> None:
    await context.abort(grpc.StatusCode[error.grpc_status], str(error)[:_MAX_STATUS_MESSAGE_LENGTH])
