"""Makes one attempt at a call to one model. The orchestrator is responsible for retries."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from coterie._internal.agent_protocol import estimate_tokens
from coterie._internal.fair_share import FairSemaphore
from coterie.team.model_routes import ModelRoute
from coterie.team.models import ModelApi, ModelSettings
from coterie.v1 import run_pb2 as pb
from coterie.v1.agent_pb2 import UsageRates
from coterie_agent.models import finish_reasons, provider_profiles
from coterie_agent.models.adaptation import Adaptation, find_adaptation
from coterie_agent.models.adapters import select_adapters
from coterie_agent.models.base_url import parse_base_url
from coterie_agent.models.capabilities import EndpointCapabilities
from coterie_agent.models.circuit_breaker import CircuitBreaker
from coterie_agent.models.credentials import load_credential
from coterie_agent.models.endpoint import ModelEndpoint, was_request_sent
from coterie_agent.models.errors import ModelError, ProviderHttpError, TooManyCallsError
from coterie_agent.models.pricing import CostCalculator
from coterie_agent.models.reply import build_reply, find_cutoff_error
from coterie_agent.models.request import ModelCompletion, ModelRequest, ToolSchema
from coterie_agent.models.request_body import RequestBody, build_request_body
from coterie_agent.models.response_reader import stream_response
from coterie_agent.models.stream_parser import MalformedStreamError, StreamParser

_PROBE_REQUEST = ModelRequest(prompt="Say OK.", tokens_left=50)
_MODEL_NAME_HINT = "Set model.name or COTERIE_MODEL"


class ModelClient:
    """The client of one model. Construct it inside the running event loop."""

    def __init__(
        self,
        route: ModelRoute,
        environ: Mapping[str, str],
        team_settings: ModelSettings | None = None,
        fallback_number: int = 0,
    ) -> None:
        self._settings = settings = route.settings
        self.fallback_number = fallback_number
        url = parse_base_url(route.url, route.service.url_variable)
        self.host, self.port = url.host, url.port
        provider = settings.provider or ("azure" if settings.azure else None)
        self._profile = profile = provider_profiles.find_provider_profile(
            provider, url.host, url.port
        )
        self.provider = profile.provider
        self.name = route.model_name
        """Empty until the first call if it must be read from the endpoint's model list."""
        if not self.name and url.url.removesuffix("/v1") == route.service.fallback_url.removesuffix(
            "/v1"
        ):
            self.name = provider_profiles.DEFAULT_MODELS[route.service]
        self._capabilities = EndpointCapabilities(
            tuple(select_adapters(route, url, profile)),
            settings.typed_replies or profile.structured_output_mode,
            supports_native_tools=settings.tool_calls != "schema",
            requires_reasoning_content=profile.requires_reasoning_content,
        )
        credential = load_credential(route, environ, team_settings or settings)
        self.endpoint = ModelEndpoint(route, url, self.api, credential, environ)
        self.circuit_breaker = CircuitBreaker()
        self._cost_calculator = CostCalculator(
            settings.prices, profile.pricing_provider_id, self.endpoint.url, self.name
        )
        # A limit that the team sets may be the provider's, and must not be exceeded.
        has_reserve = "max_concurrency" not in settings.model_fields_set
        self._semaphore = FairSemaphore(settings.max_concurrency, has_reserve=has_reserve)
        self._price_lock = asyncio.Lock()

    @property
    def api(self) -> ModelApi:
        return self._capabilities.adapter.api

    async def create_completion(
        self, request: ModelRequest, on_text: Callable[[str], None]
    ) -> ModelCompletion:
        """Send `request`, and pass text deltas to `on_text`.

        If the endpoint rejects a request feature, disable the feature and resend. Raise
        `InsufficientBudgetError` if it exceeds its reservation, and `ModelError` for any other
        failure.
        """
        if not self.name:
            await self.probe_endpoint()
        self._cost_calculator.start_loading()
        if request.cost_left is not None:
            await self._resolve_price()
        async with self._semaphore:
            await self.circuit_breaker.wait_for_cooldown()
            capabilities = self._capabilities
            endpoint_changes: dict[str, Any] = {}
            while True:
                body = build_request_body(
                    request,
                    self.name,
                    self._settings,
                    self._profile,
                    capabilities,
                    self._compute_cost,
                )
                parser = capabilities.adapter.parser_class(
                    body.fields, _discard_text if body.emulates_tools else on_text
                )
                result = await self._send_request(request, body, parser, capabilities)
                if isinstance(result, ModelCompletion):
                    break
                capabilities = replace(capabilities, **result.changes)
                if result.is_about_endpoint:
                    endpoint_changes |= result.changes
        # Saved only after a success, so that a misclassified error has no lasting effect.
        if endpoint_changes:
            self._capabilities = replace(self._capabilities, **endpoint_changes)
        if body.emulates_tools and result.reply.text:
            on_text(result.reply.text)
        return result

    async def probe_endpoint(self) -> None:
        """Check the endpoint, the API key and the model name. A listed name costs no tokens."""
        try:
            model_names = await self.endpoint.list_models()
        except ProviderHttpError as http_error:
            # Some servers have no model list, and some keys lack permission to read it.
            if not self.name or http_error.status not in (400, 401, 403, 404, 405, 501):
                error = self.endpoint.translate_http_error(http_error, self.name)
                if not self.name and http_error.status == 404:
                    error = ModelError(error.failure.kind, f"{_MODEL_NAME_HINT}. {error}")
                raise error from None
            model_names = []
        listing = f"{self.endpoint.url} lists {', '.join(model_names[:20]) or 'no models'}"
        if not self.name:
            if len(model_names) != 1:
                raise ModelError(pb.FAILURE_KIND_REFUSED, f"{_MODEL_NAME_HINT}: {listing}")
            self.name = model_names[0]
        # A provider may list its models for anyone.
        if self.name in model_names and not self.endpoint.may_lack_key:
            return
        # Aliases and Azure deployments are not listed, so only a request can verify them.
        try:
            await self._send_probe_request()
        except ModelError as error:
            if model_names and not error.failure.retryable:
                raise ModelError(error.failure.kind, f"{error} ({listing})") from None
            raise

    async def get_usage_rates(self, instructions: str, tools: Sequence[ToolSchema]) -> UsageRates:
        await self._cost_calculator.wait_until_loaded()
        return UsageRates(
            fixed_input_tokens=estimate_tokens(len(orjson.dumps([instructions, tools]))),
            input_token_cost=(self._compute_cost(1000, 0) or 0) / 1000,
            output_token_cost=(self._compute_cost(0, 1000) or 0) / 1000,
        )

    def _compute_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        usage = pb.Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        return self._cost_calculator.compute_cost(usage, self.name)

    async def _resolve_price(self) -> None:
        """A cost limit needs the price before the first call."""
        await self._cost_calculator.wait_until_loaded()
        async with self._price_lock:
            if self._cost_calculator.needs_response_name and self._compute_cost(0, 0) is None:
                await self._send_probe_request()

    async def _send_probe_request(self) -> None:
        try:
            await self.create_completion(_PROBE_REQUEST, _discard_text)
        except ModelError as error:
            if error.failure.kind != pb.FAILURE_KIND_CUT_OFF:
                raise

    async def _send_request(
        self,
        request: ModelRequest,
        body: RequestBody,
        parser: StreamParser,
        capabilities: EndpointCapabilities,
    ) -> ModelCompletion | Adaptation:
        """Return the completion, or the change with which to resend the request."""
        first_chunk_time = start_time = time.monotonic()
        adapter, error, is_billable = capabilities.adapter, None, True
        try:
            first_chunk_time = await stream_response(self.endpoint, adapter.path, body, parser)
        except ProviderHttpError as http_error:
            is_billable = False
            adaptation = find_adaptation(http_error, request, body, capabilities)
            if adaptation and not parser.output_bytes:
                return adaptation
            error = self.endpoint.translate_http_error(http_error, self.name)
            if http_error.status == 429:
                self.circuit_breaker.extend_cooldown(error.failure.retry_after_seconds)
        except TooManyCallsError as limit_error:
            error = limit_error
        except MalformedStreamError as stream_error:
            error = self.endpoint.build_unavailable_error(
                f"sent a malformed stream: {stream_error}"
            )
        except self.endpoint.network_errors as network_error:
            is_billable = was_request_sent(network_error)
            error = self.endpoint.translate_network_error(network_error)
        if error and not (is_billable or parser.output_bytes):
            raise error
        token_counts = parser.token_counts
        model_call = pb.ModelCall(
            model=parser.model_name or self.name,
            usage=token_counts.to_usage(body.input_length, parser.output_bytes),
            seconds=time.monotonic() - start_time,
            finish_reason=parser.finish_reason,
            api=adapter.api,
            fallback_number=self.fallback_number,
        )
        await self._cost_calculator.add_cost(
            model_call.usage, parser.model_name, self.name, token_counts.hour_cache_write_tokens
        )
        try:
            if error := error or self._find_incomplete_reply_error(body, parser, model_call.usage):
                raise error
            reply = build_reply(request, body, parser, model_call)
        except ModelError as reply_error:
            model_call.usage.lost_calls = int(reply_error.failure.retryable)
            reply_error.failure.call.CopyFrom(model_call)
            raise
        return ModelCompletion(
            reply,
            body.model_input.system_prompt,
            body.model_input.messages,
            body.truncation,
            parser.response_id,
            first_chunk_time - start_time,
        )

    def _find_incomplete_reply_error(
        self, body: RequestBody, parser: StreamParser, usage: pb.Usage
    ) -> ModelError | None:
        if cutoff_error := find_cutoff_error(body.output_cap, parser, usage):
            return cutoff_error
        reason = parser.finish_reason
        if not reason or finish_reasons.INTERRUPTED.search(reason):
            cause = f"sent an incomplete reply ({reason or 'no finish reason'})"
            return self.endpoint.build_unavailable_error(cause)
        return None


def _discard_text(_: str) -> None:
    pass
