"""Adapts each RPC handler of the API to an aiohttp request handler."""

import dataclasses
import math

from aiohttp import web
from aiohttp.typedefs import Handler

from coterie._internal import limits
from coterie_orchestrator.api import OrchestratorApi
from coterie_orchestrator.transports.http.downloads import build_download_response
from coterie_orchestrator.transports.http.error_responses import RequestBodyTooLargeError
from coterie_orchestrator.transports.http.event_stream import send_event_stream
from coterie_orchestrator.transports.http.protojson import decode_request, encode_message
from coterie_orchestrator.transports.http.routes import ROUTES, HttpRoute, find_get_route


def build_rpc_routes(api: OrchestratorApi) -> list[web.RouteDef]:
    return [
        web.route(route.http_method, route.aiohttp_path, _create_request_handler(api, route))
        for route in ROUTES
    ]


def _create_request_handler(api: OrchestratorApi, route: HttpRoute) -> Handler:
    rpc_handler, request_type = api.handlers[route.rpc.name], route.rpc.input_type
    location_route = find_get_route(route) if route.creates_resource else None

    async def handle_request(http_request: web.Request) -> web.StreamResponse:
        headers = http_request.headers
        # Authenticate first, so that an anonymous client cannot make the server buffer a body.
        caller = await api.tokens.authenticate_caller(
            headers.get("Authorization", ""), headers.get("traceparent", "")
        )
        caller = dataclasses.replace(caller, max_response_bytes=math.inf)
        if (http_request.content_length or 0) > limits.MAX_DOCUMENT_BYTES:
            raise RequestBodyTooLargeError
        parameters = [*http_request.match_info.items(), *http_request.query.items()]
        request = decode_request(request_type, await http_request.read(), parameters)
        if route.rpc.server_streaming:
            if last_event_id := headers.get("Last-Event-ID"):
                request.after = decode_request(request_type, b"", [("after", last_event_id)]).after
            return await send_event_stream(http_request, rpc_handler(caller, request))
        result = await rpc_handler(caller, request)
        if route.is_download:
            return build_download_response(result)
        response = web.Response(body=encode_message(result), content_type="application/json")
        if location_route:
            response.set_status(201)
            response.headers["Location"] = location_route.format_path(result)
        return response

    return handle_request
