"""An agent's primary model and its fallbacks."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from coterie.errors import InvalidInput
from coterie.team import Model
from coterie.team.model_routes import list_model_routes
from coterie.v1 import run_pb2 as pb
from coterie_agent.models.client import ModelClient
from coterie_agent.models.errors import ModelError


class ModelChain:
    """Construct it inside the running event loop."""

    def __init__(self, config: Model, environ: Mapping[str, str], team_config: Model) -> None:
        self._clients: list[ModelClient] = []
        for number, route in enumerate(list_model_routes(config, environ)):
            try:
                self._clients.append(ModelClient(route, environ, team_config, number))
            except InvalidInput as error:
                raise InvalidInput(f"{_format_prefix(number)}{error}") from None
        self.primary = self._clients[0]

    def iter_candidates(self) -> Iterator[ModelClient]:
        """Yield the clients to try in order. Those with an open circuit breaker come last.

        A client that is in a cooldown is yielded only if all are, since its call would wait.
        """
        deferred_clients = []
        for client in self._clients:
            if client.circuit_breaker.is_open:
                deferred_clients.append(client)
            else:
                yield client
        if all(client.circuit_breaker.cooldown_seconds for client in deferred_clients):
            if len(deferred_clients) == len(self._clients):
                yield min(self._clients, key=lambda client: client.circuit_breaker.cooldown_seconds)
            return
        for client in deferred_clients:
            if not client.circuit_breaker.cooldown_seconds:
                yield client

    def combine_errors(self, errors: Sequence[ModelError]) -> ModelError:
        """Return the last error, with every cause, and retryable if any model might recover."""
        failure = errors[-1].failure
        if len(self._clients) == 1:
            return errors[-1]
        failure.message = "\n".join(error.failure.message for error in errors)
        delays = [error.failure.retry_after_seconds for error in errors if error.failure.retryable]
        delays += filter(
            None, (client.circuit_breaker.cooldown_seconds for client in self._clients)
        )
        if delays:
            failure.kind = pb.FAILURE_KIND_MODEL_UNAVAILABLE
            failure.retryable, failure.retry_after_seconds = True, min(delays)
        return errors[-1]

    async def probe_endpoints(self) -> list[str]:
        """Check every model's endpoint, API key and name, and return the error messages."""
        return list(filter(None, await asyncio.gather(*map(_probe_endpoint, self._clients))))

    def get_access_tokens(self) -> Sequence[str]:
        """Return the tokens that the clients acquired at run time, which must be redacted."""
        return [token for client in self._clients for token in client.endpoint.get_access_tokens()]


async def _probe_endpoint(client: ModelClient) -> str:
    try:
        await client.probe_endpoint()
    except ModelError as error:
        return _format_prefix(client.fallback_number) + error.failure.message
    return ""


def _format_prefix(fallback_number: int) -> str:
    return f"fallbacks.{fallback_number - 1}: " if fallback_number else ""
