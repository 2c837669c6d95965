"""One model's endpoint, and the HTTP requests to it."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Any

import aiohttp
import httpx2
import orjson

from coterie.errors import InvalidInput
from coterie.team.credentials import OPENAI_KEY
from coterie.team.model_routes import ModelRoute
from coterie.team.models import ModelApi
from coterie.v1 import run_pb2
from coterie_agent.models import http_client
from coterie_agent.models.base_url import BaseUrl
from coterie_agent.models.credentials import Credential
from coterie_agent.models.errors import ModelError, ProviderHttpError
from coterie_agent.models.messages import JsonObject

_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class ModelEndpoint:
    def __init__(
        self,
        route: ModelRoute,
        url: BaseUrl,
        api: ModelApi,
        credential: Credential,
        environ: Mapping[str, str],
    ) -> None:
        self.url, self._query = url.url, url.query
        self._credential = credential
        self._url_variable = route.service.url_variable
        self._timeout_seconds = route.settings.timeout_seconds
        self._template_lacks_tools: bool | None = None
        settings, headers = route.settings, dict(route.settings.headers)
        token_provider = credential.token_provider
        if api == "anthropic":
            if token_provider:
                raise InvalidInput("model.azure does not support the anthropic API; use an API key")
            self.url = f"{url.url.removesuffix('/v1')}/v1"
            self._sdk = http_client.create_anthropic_client(
                self.url, credential.api_key, settings, headers
            )
            return
        # They belong to the default key's account, and another account's key fails with them.
        if route.key_name == OPENAI_KEY.secret_name and OPENAI_KEY.applies_to(route.url, environ):
            for name, variable in _ACCOUNT_HEADERS.items():
                if value := environ.get(variable, "").strip():
                    headers = {name: value} | headers
        key = token_provider.get_token if token_provider else credential.api_key
        self._sdk = http_client.create_openai_client(self.url, key, settings, headers)

    @property
    def network_errors(self) -> tuple[type[Exception], ...]:
        return self._sdk.connection_error, httpx2.HTTPError, aiohttp.ClientError, OSError

    @property
    def may_lack_key(self) -> bool:
        """Whether requests have no credential, although the endpoint is probably a hosted one."""
        credential = self._credential
        return self.url.startswith("https:") and not (
            credential.api_key or credential.token_provider
        )

    def get_access_tokens(self) -> list[str]:
        token_provider = self._credential.token_provider
        return list(token_provider.recent_tokens) if token_provider else []

    async def post_request(self, path: str, body: JsonObject) -> httpx2.Response:
        """Start a completion. The caller must read and close the streamed response."""
        client: Any = self._sdk.client
        response = await self._await_response(
            client.post(
                self.url + path + self._query,
                cast_to=httpx2.Response,
                content=orjson.dumps(body),
                options=self._sdk.options,
                stream=True,
            )
        )
        if "tools" in body and await self._ignores_tools(response):
            await response.aclose()
            # This message must match the pattern that enables tool call emulation.
            raise ProviderHttpError(400, "tools are not supported by the model's chat template", {})
        return response

    async def _ignores_tools(self, response: httpx2.Response) -> bool:
        """llama-server accepts `tools` even if the model's chat template never renders them."""
        if self._template_lacks_tools is None and response.headers.get("Server") == "llama.cpp":
            with suppress(ProviderHttpError, *self.network_errors):
                match await self._fetch_json(f"{self.url.removesuffix('/v1')}/props"):
                    case {"chat_template_caps": {"supports_tools": False}}:
                        self._template_lacks_tools = True
                    case _:
                        self._template_lacks_tools = False
        return bool(self._template_lacks_tools)

    async def list_models(self) -> list[str]:
        try:
            body = await self._fetch_json(f"{self.url}/models")
        except self.network_errors as error:
            raise self.translate_network_error(error) from None
        match body:
            case {"data": list(models)} | list(models):
                return [
                    str(model["id"])
                    for model in models
                    if isinstance(model, dict) and "id" in model
                ]
        return []

    async def _fetch_json(self, url: str) -> Any:
        client: Any = self._sdk.client
        timeout_seconds = min(self._timeout_seconds, 2 * http_client.CONNECT_TIMEOUT_SECONDS)
        async with asyncio.timeout(timeout_seconds):
            response = await self._await_response(
                client.get(url + self._query, cast_to=httpx2.Response, options=self._sdk.options)
            )
        return _decode_body(response)

    async def _await_response(self, request: Awaitable[httpx2.Response]) -> httpx2.Response:
        try:
            return await request
        except self._sdk.status_error as error:
            response = error.response
            raise ProviderHttpError(
                response.status_code, _decode_body(response), response.headers
            ) from None

    def translate_http_error(self, error: ProviderHttpError, model_name: str) -> ModelError:
        secrets = [*filter(None, [self._credential.api_key]), *self.get_access_tokens()]
        return error.to_model_error(
            self.url, self._url_variable, model_name, self._credential.hint, secrets
        )

    def translate_network_error(self, error: BaseException) -> ModelError:
        error = _find_network_cause(error)
        if isinstance(error, aiohttp.ClientSSLError):
            hint = "Check the URL, or set SSL_CERT_FILE to the endpoint's CA certificate"
            message = f"The TLS connection to {self.url} failed: {error}. {hint}"
            return ModelError(run_pb2.FAILURE_KIND_REFUSED, message)
        if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
            # The error's own text has the proxy's URL, which may contain a password.
            cause = (
                f"cannot be reached through the proxy ({type(error).__name__}). Check HTTPS_PROXY"
            )
        elif isinstance(error, aiohttp.SocketTimeoutError):
            cause = f"sent no data for {self._timeout_seconds:g} s (model.timeout_seconds)"
        elif not was_request_sent(error):
            hint = f"Check that it is running, and check model.base_url or {self._url_variable}"
            cause = f"cannot be reached: {str(error) or 'timed out'}. {hint}"
        else:
            cause = f"dropped the connection ({type(error).__name__})"
        return self.build_unavailable_error(cause)

    def build_unavailable_error(self, cause: str) -> ModelError:
        message = f"The model's endpoint {self.url} {cause}"
        return ModelError(run_pb2.FAILURE_KIND_MODEL_UNAVAILABLE, message, retryable=True)

    async def close(self) -> None:
        await self._sdk.client.close()
        if self._credential.token_provider:
            await self._credential.token_provider.close()


def was_request_sent(error: BaseException) -> bool:
    """Whether the provider may have processed the request that raised a network `error`."""
    cause = _find_network_cause(error)
    return isinstance(cause, aiohttp.SocketTimeoutError) or not isinstance(
        cause,
        aiohttp.ClientConnectorError
        | aiohttp.ClientHttpProxyError
        | TimeoutError
        | asyncio.CancelledError,
    )


def _find_network_cause(error: BaseException) -> BaseException:
    while error.__cause__ and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    return error


def _decode_body(response: httpx2.Response) -> Any:
    try:
        return orjson.loads(response.content)
    except orjson.JSONDecodeError:
        return response.text
