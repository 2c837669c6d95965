"""The HTTP routes, read from the `google.api.http` options in orchestrator.proto."""

import re
from dataclasses import dataclass

from google.api import annotations_pb2  # type: ignore[import-untyped]
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from coterie.v1 import run_pb2
from coterie_orchestrator.api import SERVICE_DESCRIPTOR

# `{field}` matches one path segment, and `{field=**}` matches the remainder of the path.
_PATH_VARIABLE = re.compile(r"\{(\w+)(?:=\*\*)?\}")
# These respond with 201 and a Location header, which `google.api.http` cannot express.
_CREATE_RPC_NAMES = {"StartRun", "ForkRun"}


@dataclass(frozen=True)
class HttpRoute:
    rpc: MethodDescriptor
    http_method: str
    path_template: str
    has_body: bool
    creates_resource: bool

    @property
    def path_fields(self) -> list[str]:
        return _PATH_VARIABLE.findall(self.path_template)

    @property
    def is_download(self) -> bool:
        return self.rpc.output_type is run_pb2.File.DESCRIPTOR

    @property
    def openapi_path(self) -> str:
        return _PATH_VARIABLE.sub(r"{\1}", self.path_template)

    @property
    def aiohttp_path(self) -> str:
        return self.path_template.replace("=**}", ":.+}")

    def format_path(self, resource: Message) -> str:
        return _PATH_VARIABLE.sub(lambda match: getattr(resource, match[1]), self.path_template)


def find_get_route(create_route: HttpRoute) -> HttpRoute:
    """Return the GET route of the resource that `create_route` creates."""
    return next(
        route
        for route in ROUTES
        if route.http_method == "GET" and route.rpc.output_type is create_route.rpc.output_type
    )


def _parse_route(rpc: MethodDescriptor) -> HttpRoute:
    rule = rpc.GetOptions().Extensions[annotations_pb2.http]
    method_field = rule.WhichOneof("pattern")
    return HttpRoute(
        rpc=rpc,
        http_method=method_field.upper(),
        path_template=getattr(rule, method_field),
        has_body=rule.body == "*",
        creates_resource=rpc.name in _CREATE_RPC_NAMES,
    )


ROUTES = [_parse_route(rpc) for rpc in SERVICE_DESCRIPTOR.methods]
