"""Executes a graph's nodes in dependency order, with bounded concurrency."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping

from coterie.team.graph import ResolvedNode


class WorkerPool:
    """A worker takes the next ready node itself, so a chain needs only one asyncio task.

    Mutually recursive closures would form a reference cycle, and keep an ended run's outputs in
    memory until the next full garbage collection.
    """

    def __init__(
        self,
        nodes: Mapping[str, ResolvedNode],
        execute_node: Callable[[ResolvedNode], Awaitable[None]],
        concurrency: int,
    ) -> None:
        self._nodes, self._execute_node, self._concurrency = nodes, execute_node, concurrency
        self._pending_dependency_counts = {
            node_id: len(node.dependencies) for node_id, node in nodes.items()
        }
        self._ready_queue = deque(node for node in nodes.values() if not node.dependencies)
        self._worker_count = 0

    async def execute_nodes(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                self._spawn_workers(group, reserved_node_count=0)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _spawn_workers(self, group: asyncio.TaskGroup, reserved_node_count: int) -> None:
        ready_queue = self._ready_queue
        while len(ready_queue) > reserved_node_count and self._worker_count < self._concurrency:
            self._worker_count += 1
            group.create_task(self._run_worker(group, ready_queue.popleft()))

    async def _run_worker(self, group: asyncio.TaskGroup, node: ResolvedNode | None) -> None:
        while node:
            await self._execute_node(node)
            for dependent_id in node.dependents:
                self._pending_dependency_counts[dependent_id] -= 1
                if not self._pending_dependency_counts[dependent_id]:
                    self._ready_queue.append(self._nodes[dependent_id])
            self._spawn_workers(group, reserved_node_count=1)
            node = self._ready_queue.popleft() if self._ready_queue else None
        self._worker_count -= 1
