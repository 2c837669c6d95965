"""Installs AutoGen in a separate environment, and runs it with the `magentic` team's members."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.eval.peer_proxy import PeerProxy
from benchmarks.eval.scoring import EvalAttempt
from coterie.team import load_team
from coterie_agent.tools.builtin.arithmetic import do_math
from coterie_agent.tools.builtin.facts import lookup_fact

EVAL_DIRECTORY = Path(__file__).parent
VENV_DIRECTORY = EVAL_DIRECTORY.parent.parent / ".cache" / "eval-peer"
PACKAGES = ["autogen-agentchat==0.7.5", "autogen-ext[openai]==0.7.5"]


@contextmanager
def start_autogen(
    environ: dict[str, str], timeout_seconds: float
) -> Iterator[Callable[[str], EvalAttempt]]:
    python = _ensure_autogen_installed()
    team = load_team(EVAL_DIRECTORY / "magentic")
    members = {
        name: [agent.description, agent.instructions, agent.tool_names]
        for name, agent in team.agents.items()
        if agent.tools
    }
    tool_descriptions = {tool.__name__: tool.__doc__ for tool in (do_math, lookup_fact)}

    async def run_task(task: str) -> EvalAttempt:
        proxy = PeerProxy(team, environ, timeout_seconds)
        url = await proxy.start()
        job = {
            "url": url,
            "task": task,
            "members": members,
            "tools": tool_descriptions,
            "seconds": timeout_seconds,
        }
        try:
            process = await asyncio.create_subprocess_exec(
                python,
                "-I",
                EVAL_DIRECTORY / "autogen_magentic.py",
                json.dumps(job),
                stdout=subprocess.PIPE,
            )
            stdout, _ = await process.communicate()
        finally:
            await proxy.stop()
        return EvalAttempt(**json.loads(stdout), calls=proxy.call_count, tokens=proxy.token_count)

    yield lambda task: asyncio.run(run_task(task))


def _ensure_autogen_installed() -> Path:
    python, stamp_file = VENV_DIRECTORY / "bin" / "python", VENV_DIRECTORY / "installed.txt"
    if not (stamp_file.exists() and stamp_file.read_text().split() == PACKAGES):
        print(f"Installing the peer in {VENV_DIRECTORY}...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", VENV_DIRECTORY], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        stamp_file.write_text("\n".join(PACKAGES))
    return python
