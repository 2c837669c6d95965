"""Runs the rounds of a discussion, and then the host's summary."""

from dataclasses import dataclass
from pathlib import Path

from coterie.pattern import Outcome, RunContext, TurnError
from coterie.team.patterns import Discussion
from coterie_orchestrator.patterns.prompt_templates import PromptTemplates
from coterie_orchestrator.patterns.reply_validation import is_unusable_reply

_PROMPTS = PromptTemplates(Path(__file__).with_name("prompts"))


@dataclass(frozen=True)
class DiscussionMessage:
    round_number: int
    speaker: str
    text: str


async def run_discussion(run: RunContext, settings: Discussion) -> Outcome:
    """Each speaker receives all earlier messages. An unusable reply is omitted from its round."""
    round_count = run.iterations(settings.rounds)
    participants = settings.participants
    speaker_groups = [participants] if settings.parallel else [[name] for name in participants]
    messages: list[DiscussionMessage] = []
    errors_by_turn: dict[str, TurnError] = {}

    async def request_message(round_number: int, speaker: str) -> DiscussionMessage | None:
        key = f"round-{round_number}/{speaker}"
        prompt = _PROMPTS.render(
            "speak",
            run.language,
            task=run.task,
            messages=messages,
            speaker=speaker,
            round_number=round_number,
            round_count=round_count,
        )
        try:
            reply = await run.turn(key, speaker, prompt)
        except TurnError as error:
            if not is_unusable_reply(error):
                raise
            errors_by_turn[key] = error
            return None
        return DiscussionMessage(round_number, speaker, reply.text)

    for round_number in range(1, round_count + 1):
        for speakers in speaker_groups:
            replies = await run.together(request_message(round_number, name) for name in speakers)
            messages += filter(None, replies)
            run.draft = Outcome(_PROMPTS.render("transcript", run.language, messages=messages))
        if not messages:
            error = errors_by_turn[min(errors_by_turn)]
            error.turns = sorted(errors_by_turn)
            raise error

    prompt = _PROMPTS.render("summary", run.language, task=run.task, messages=messages)
    summary = await run.turn("summary", settings.host, prompt)
    failed_turns = ", ".join(sorted(errors_by_turn))
    return Outcome(
        summary.text,
        detail=f"No usable reply in {failed_turns}." if failed_turns else "",
        memory=f"{run.draft.answer}\n\n## {settings.host}\n{summary.text}",
    )
