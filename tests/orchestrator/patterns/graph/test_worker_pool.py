"""The pool that executes a graph's nodes."""

import gc
import weakref

from coterie_orchestrator.patterns.graph.worker_pool import WorkerPool


async def test_a_finished_pool_is_freed_without_garbage_collection():
    async def execute_node(node):
        pass

    reference = weakref.ref(execute_node)
    gc.disable()
    try:
        await WorkerPool({}, execute_node, 1).execute_nodes()
        del execute_node
        assert reference() is None
    finally:
        gc.enable()
