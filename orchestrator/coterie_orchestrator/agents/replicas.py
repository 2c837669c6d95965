"""The replicas of one agent, with a channel to each.

gRPC's own load balancing cannot address one replica, which a tool call's authorization must.
"""

import asyncio
import contextlib
import socket
import time
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import grpc

from coterie._internal.addresses import format_host_port, is_unix_address, parse_host_port
from coterie._internal.rpc import tls, transport
from coterie.errors import InvalidInput
from coterie.v1.agent_pb2_grpc import AgentServiceStub

CallT = TypeVar("CallT", bound=grpc.aio.Call)

_CONNECT_TIMEOUT_SECONDS = 1
_RESOLVE_INTERVAL_SECONDS = 10
_CLOSE_POLL_SECONDS = 3


class Replica:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.clock_offset_ns = 0
        """A lower bound on how far the replica's clock is ahead of this process's."""
        self._channel, self._stub = channel, AgentServiceStub(channel)
        self._calls: weakref.WeakSet[grpc.aio.Call] = weakref.WeakSet()

    @property
    def is_connected(self) -> bool:
        return self._channel.get_state(try_to_connect=True) is grpc.ChannelConnectivity.READY

    def start_call(self, invoke_stub: Callable[[Any], CallT]) -> CallT:
        call = invoke_stub(self._stub)
        self._calls.add(call)
        return call

    async def wait_until_connected(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                await self._channel.channel_ready()

    async def close_when_unused(self) -> None:
        try:
            # The first sleep exceeds the timeout of any pending `wait_until_connected` call.
            await asyncio.sleep(_CLOSE_POLL_SECONDS)
            while not all(call.done() for call in self._calls):
                await asyncio.sleep(_CLOSE_POLL_SECONDS)
        finally:
            await self.close()

    async def close(self) -> None:
        await self._channel.close()


class ReplicaSet:
    def __init__(self, qualified_name: str, address: str) -> None:
        self.resolution_error = ""
        self._address, self._hostname = address, tls.build_agent_hostname(qualified_name)
        self._ca_file = tls.resolve_pem_file(address, tls.CA_FILE, tls.get_tls_setting())
        self._credentials = transport.load_ca_credentials(self._ca_file)
        self._replicas: dict[str, Replica] = {}
        self._rotation: deque[Replica] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._refresh_task: asyncio.Task[None] | None = None
        self._next_refresh_time = 0.0

    async def select_replica(self) -> Replica | None:
        """Return the connected replicas in rotation. With none, return any, for its error."""
        if self._ca_file and self._ca_file.poll_changed():
            self._credentials = transport.load_ca_credentials(self._ca_file)
            targets = list(self._replicas)
            self._set_targets([])
            self._set_targets(targets)
        if time.monotonic() > self._next_refresh_time:
            self._start_refresh()
        if replica := self._find_connected_replica():
            return replica
        await asyncio.shield(self._start_refresh())
        if waits := [self._spawn(replica.wait_until_connected()) for replica in self._rotation]:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return self._find_connected_replica() or next(iter(self._rotation), None)

    async def list_connected_replicas(self) -> list[Replica]:
        await self.select_replica()
        await asyncio.gather(*(replica.wait_until_connected() for replica in self._rotation))
        return [replica for replica in self._rotation if replica.is_connected]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for replica in self._rotation:
            await replica.close()

    def _find_connected_replica(self) -> Replica | None:
        for _ in range(len(self._rotation)):
            self._rotation.rotate()
            if self._rotation[0].is_connected:
                return self._rotation[0]
        return None

    def _start_refresh(self) -> asyncio.Task[None]:
        if not self._refresh_task or self._refresh_task.done():
            self._next_refresh_time = time.monotonic() + _RESOLVE_INTERVAL_SECONDS
            self._refresh_task = self._spawn(self._refresh_targets())
        return self._refresh_task

    async def _refresh_targets(self) -> None:
        try:
            self._set_targets(await _resolve_targets(self._address))
        except (OSError, UnicodeError) as error:
            # A stopped container has no DNS record, and another may get its address.
            self.resolution_error = f"the host name cannot be resolved: {error}"
            replicas = self._replicas.items()
            self._set_targets([target for target, replica in replicas if replica.is_connected])

    def _set_targets(self, targets: list[str]) -> None:
        for target in self._replicas.keys() - set(targets):
            self._spawn(self._replicas.pop(target).close_when_unused())
        for target in set(targets) - self._replicas.keys():
            authority = self._hostname if self._credentials else _get_authority(self._address)
            channel = transport.open_async_channel(target, self._credentials, authority)
            self._replicas[target] = Replica(channel)
        self._rotation = deque(self._replicas.values())

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _resolve_targets(address: str) -> list[str]:
    """Return one gRPC target for each replica."""
    if address.startswith(("ipv4:", "ipv6:")):
        return [address[:5] + item for item in address[5:].split(",")]
    if not (authority := _get_authority(address)):
        return [address]
    host, port = parse_host_port(authority)
    records = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [
        f"ipv{6 if family == socket.AF_INET6 else 4}:{format_host_port(str(record[0]), port)}"
        for family, *_, record in records
    ]


def _get_authority(address: str) -> str:
    """Return the `HOST:PORT` of `address`, or an empty string for any other kind of target."""
    authority = address.removeprefix("dns:///")
    if is_unix_address(address) or address.startswith(("ipv4:", "ipv6:")) or "/" in authority:
        return ""
    try:
        parse_host_port(authority)
    except InvalidInput:
        return ""
    return authority
