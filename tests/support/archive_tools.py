"""The tools and the custom pattern of the stored journals, whose runs depend on this text."""

from coterie import ToolContext, tool
from coterie.pattern import Outcome, RunContext

IMAGE_CONTENT = bytes(range(256)) * 300


@tool(repeatable=True)
def draw(context: ToolContext) -> str:
    """Draw a picture."""
    context.add_file("images/picture.bin", IMAGE_CONTENT)
    context.add_file("caption.txt", "Un café")
    return "Drawn."


@tool(approval=True)
def pay(context: ToolContext) -> str:
    """Pay for the picture."""
    with (context.folder / "payments.log").open("a") as log_file:
        log_file.write(f"{context.run_id}\n")
    return "Paid."


async def write_and_measure(run: RunContext, settings: dict) -> Outcome:
    draft = await run.turn("draft", "worker", run.task)
    if "sign-off" in run.task:
        await run.sign_off("publish", "Publish the draft?")
    sizes = {file.name: len(file.content) for result in draft.tools for file in result.files}
    return Outcome(draft.text, outputs={"sizes": sizes})
