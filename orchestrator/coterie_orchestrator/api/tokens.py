"""Bearer token authentication, and the handlers that manage tokens. Only hashes are stored."""

import hashlib
import math
import re

from coterie._internal import limits
from coterie._internal.atomic_files import read_or_create
from coterie._internal.data_directory import DataDirectory
from coterie._internal.names import is_valid_name, normalize_name
from coterie._internal.rpc.credentials import generate_token
from coterie._internal.telemetry.spans import sanitize_traceparent
from coterie.errors import Conflict, InvalidInput, NotFound, Unauthenticated
from coterie.v1 import orchestrator_pb2 as api
from coterie_orchestrator.api.caller import Caller
from coterie_orchestrator.journal.store import JournalStore
from coterie_orchestrator.journal.token_queries import Quotas, TokenHolder

_ADMIN_TOKEN_NAME = "admin"
_TOKEN_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_MIN_TOKEN_LENGTH = 16
_REPLACE_ADMIN_TOKEN = "to replace the admin token, delete the `token` file and restart"


class TokenHandlers:
    def __init__(self, store: JournalStore) -> None:
        self._store = store

    async def ensure_admin_token(self, data_directory: DataDirectory) -> None:
        """Register the `token` file's value as the admin token. Create the file if it is absent."""
        token_file = data_directory.token_file
        content = read_or_create(token_file, lambda: generate_token().encode())
        value = content.decode("utf-8-sig").strip()
        if len(value) < _MIN_TOKEN_LENGTH:
            raise InvalidInput(
                f"the token in {token_file} must have at least {_MIN_TOKEN_LENGTH} characters; "
                "delete the file to generate a new token"
            )
        token_hash = _hash_token(value)
        if not await self._store.find_token(token_hash):
            token = api.Token(name=_ADMIN_TOKEN_NAME, admin=True)
            await self._store.store_token(TokenHolder(token), token_hash, replace=True)

    async def authenticate_caller(self, authorization: str, traceparent: str = "") -> Caller:
        scheme, _, value = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("send a token as `authorization: Bearer TOKEN`")
        token_hash = _hash_token(value.strip())
        if not (holder := await self._store.find_token(token_hash)):
            raise Unauthenticated("the token is invalid, or has been revoked")
        token = holder.token
        return Caller(
            token.name,
            token.admin,
            sanitize_traceparent(traceparent),
            token_hash,
            roles=frozenset(token.roles),
            teams=frozenset(token.teams),
            owner_id=holder.owner_id,
            quotas=Quotas(token.max_runs, token.max_cost),
        )

    async def create_token(self, caller: Caller, request: api.CreateTokenRequest) -> api.Token:
        caller.require_unrestricted_admin("manage tokens")
        _validate_request(request)
        name, generation = request.name, 1
        token = api.Token(
            name=name,
            admin=request.admin,
            value=generate_token(),
            teams=dict.fromkeys(map(normalize_name, request.teams)),
            roles=dict.fromkeys(request.roles),
            max_runs=request.max_runs,
            max_cost=request.max_cost,
        )
        conflict = Conflict(f"there is already a token called {name}; rotate it to replace it")
        previous_holder = await self._store.find_last_holder(name)
        if name == _ADMIN_TOKEN_NAME:
            raise Conflict(_REPLACE_ADMIN_TOKEN)
        if request.rotate:
            if not previous_holder:
                raise NotFound(f"there has been no token called {name} to rotate")
            generation = previous_holder.generation
            token = _inherit_settings(token, previous_holder)
        elif previous_holder:
            if not previous_holder.is_revoked:
                raise conflict
            generation = previous_holder.generation + 1
        holder, token_hash = TokenHolder(token, generation), _hash_token(token.value)
        if not await self._store.store_token(holder, token_hash, replace=request.rotate):
            raise conflict
        return token

    async def list_tokens(self, caller: Caller, _: api.ListTokensRequest) -> api.ListTokensResponse:
        caller.require_unrestricted_admin("manage tokens")
        return api.ListTokensResponse(tokens=await self._store.list_tokens())

    async def revoke_token(
        self, caller: Caller, request: api.RevokeTokenRequest
    ) -> api.RevokeTokenResponse:
        caller.require_unrestricted_admin("manage tokens")
        name = request.name
        if name == _ADMIN_TOKEN_NAME:
            raise Conflict(_REPLACE_ADMIN_TOKEN)
        if not (_TOKEN_NAME_PATTERN.fullmatch(name) and await self._store.revoke_token(name)):
            raise NotFound(f"there is no token called {name[:64]!r}")
        return api.RevokeTokenResponse()


def _validate_request(request: api.CreateTokenRequest) -> None:
    for field, names in {
        "name": [request.name],
        "teams": request.teams,
        "roles": request.roles,
    }.items():
        if len(names) > limits.MAX_TOKEN_SCOPE_NAMES:
            raise InvalidInput(
                f"{field} must have at most {limits.MAX_TOKEN_SCOPE_NAMES} names; got {len(names)}"
            )
        for name in names:
            is_team_name = field == "teams" and is_valid_name(normalize_name(name))
            if not (is_team_name or _TOKEN_NAME_PATTERN.fullmatch(name)):
                raise InvalidInput(
                    f"a token's {field} must be 1 to 64 letters, digits, '-' or '_', "
                    f"and start with a letter or digit; got {name[:80]!r}"
                )
    for field, quota in {"max_runs": request.max_runs, "max_cost": request.max_cost}.items():
        if not (math.isfinite(quota) and quota >= 0):
            raise InvalidInput(f"{field} must be a finite, non-negative number; got {quota}")


def _inherit_settings(token: api.Token, previous_holder: TokenHolder) -> api.Token:
    """Fill the fields that `token` leaves unset. A revocation has ended privileges, not limits."""
    settings = {field.name: value for field, value in previous_holder.token.ListFields()}
    if previous_holder.is_revoked:
        settings |= {"admin": False, "roles": ()}
    return api.Token(**settings | {field.name: value for field, value in token.ListFields()})


def _hash_token(value: str) -> str:
    # A token is 256 random bits, so a fast hash is sufficient.
    return hashlib.sha256(value.encode(errors="replace")).hexdigest()
