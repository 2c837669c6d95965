"""The chain as a plain Temporal workflow, with one activity per turn. Prints a line when ready."""

import os
import sys
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

INSTRUCTIONS = "Improve the text you are given."


# Without the sandbox, like Coterie's workflow.
@workflow.defn(name="Chain", sandboxed=False)
class ChainWorkflow:
    @workflow.run
    async def run(self, text: str, turn_count: int) -> str:
        for _ in range(turn_count):
            text = await workflow.execute_activity(
                "improve", text, start_to_close_timeout=timedelta(minutes=1)
            )
        return text


async def run_worker(task_queue: str) -> None:
    from openai import AsyncOpenAI, DefaultAioHttpClient

    model_client = AsyncOpenAI(http_client=DefaultAioHttpClient())

    @activity.defn(name="improve")
    async def improve_text(text: str) -> str | None:
        messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": text}]
        reply = await model_client.chat.completions.create(
            model=os.environ["COTERIE_MODEL"], messages=messages
        )
        return reply.choices[0].message.content

    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    worker = Worker(
        client, task_queue=task_queue, workflows=[ChainWorkflow], activities=[improve_text]
    )
    print("ready", flush=True)
    await worker.run()


if __name__ == "__main__":
    uvloop.run(run_worker(sys.argv[1]))
