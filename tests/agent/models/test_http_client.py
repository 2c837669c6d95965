import asyncio
import subprocess
import sys

from coterie.testing import Held


async def test_the_connection_pool_does_not_limit_concurrency(server, create_client):
    held = Held("ok")
    server.always(reply=lambda _: held if len(server.requests) < 150 else held.release() or "ok")
    client = create_client()
    assert len(await asyncio.gather(*(client.send_prompt() for _ in range(150)))) == 150


FIRST_CALL_SCRIPT = """
import asyncio, concurrent.futures.thread, sys
from coterie.team import Model
from coterie_agent.models import ModelChain, ModelRequest, preload_dependencies

preload_dependencies()
preloaded = set(sys.modules)

async def main():
    client = ModelChain(Model(name="m", base_url=sys.argv[1]), {}, Model()).primary
    await client.create_completion(ModelRequest(prompt="hi"), len)
    await client.endpoint.close()
    print([name for name in set(sys.modules) - preloaded if not name.startswith("encodings")])

asyncio.run(main())
"""


def test_after_preload_a_first_call_imports_nothing(server):
    server.expect(reply="ok")
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALL_SCRIPT, server.url]) == b"[]\n"
