"""The messages of one request, grouped so that they can be truncated to a context window."""

from dataclasses import dataclass, replace

from coterie_agent.models.messages import AssistantMessage, Message, UserMessage
from coterie_agent.models.truncation import MIN_TRUNCATED_LENGTH, truncate_middle, truncate_prompt

MessageGroup = list[Message]

_CHARACTERS_PER_TOKEN = 3


@dataclass(slots=True)
class Conversation:
    system_prompt: str
    earlier_exchanges: list[MessageGroup]
    prompt: UserMessage
    rounds: list[MessageGroup]
    """Each reply with its tool results or its rejection. A round is kept or dropped as a unit."""

    @property
    def messages(self) -> list[Message]:
        groups: list[MessageGroup] = [*self.earlier_exchanges, [self.prompt], *self.rounds]
        return [message for group in groups for message in group]

    @property
    def character_count(self) -> int:
        return len(self.system_prompt) + sum(map(_measure_message, self.messages))

    def truncate_to(self, max_length: int, task: str) -> "Conversation":
        """Return a copy as close to `max_length` characters as possible.

        Remove earlier exchanges first, then the middles of long results, then the oldest rounds.
        Truncate the prompt only if it exceeds three quarters of the available length. The system
        prompt, `task` and the prompt's files stay intact.
        """
        excess_length, exchanges = self.character_count - max_length, list(self.earlier_exchanges)
        while exchanges and excess_length > 0:
            excess_length -= _count_characters([exchanges.pop(0)])
        if excess_length <= 0:
            return replace(self, earlier_exchanges=exchanges)
        files_length = _measure_message(self.prompt) - len(self.prompt.text)
        available_length = max_length - len(self.system_prompt) - files_length
        max_prompt_length = max(
            available_length - _count_characters(self.rounds), available_length * 3 // 4
        )
        text = truncate_prompt(self.prompt.text, task, max_prompt_length)
        rounds = _truncate_rounds(self.rounds, available_length - len(text))
        return Conversation(self.system_prompt, [], replace(self.prompt, text=text), rounds)


def _measure_message(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        arguments_length = sum(len(call.arguments) for call in message.tool_calls)
        return len(message.text) + arguments_length + len(message.provider_fields)
    file_tokens = sum(file.estimated_tokens for file in message.files)
    return len(message.text) + file_tokens * _CHARACTERS_PER_TOKEN


def _count_characters(groups: list[MessageGroup]) -> int:
    return sum(_measure_message(message) for group in groups for message in group)


def _truncate_rounds(rounds: list[MessageGroup], max_length: int) -> list[MessageGroup]:
    min_lengths = [
        _count_characters([group]) for group in _truncate_texts(rounds, MIN_TRUNCATED_LENGTH)
    ]
    start_index, min_length = 0, sum(min_lengths)
    while start_index < len(rounds) - 1 and min_length > max_length:
        min_length -= min_lengths[start_index]
        start_index += 1
    rounds = rounds[start_index:]
    max_text_length = max_length
    while (
        max_text_length > MIN_TRUNCATED_LENGTH
        and _count_characters(_truncate_texts(rounds, max_text_length)) > max_length
    ):
        max_text_length = max_text_length * 7 // 8
    return _truncate_texts(rounds, max_text_length)


def _truncate_texts(groups: list[MessageGroup], max_text_length: int) -> list[MessageGroup]:
    return [
        [replace(message, text=truncate_middle(message.text, max_text_length)) for message in group]
        for group in groups
    ]
