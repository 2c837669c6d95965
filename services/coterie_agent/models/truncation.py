"""Truncates text to fit a context window. All lengths are in characters."""

MIN_TRUNCATED_LENGTH = 400
_TRUNCATION_MARKER = "\n[... left out to fit the context window ...]\n"


def truncate_middle(text: str, max_length: int) -> str:
    """Replace the middle of `text` with a marker. `max_length` is raised to the minimum length."""
    kept_length = max(max_length, MIN_TRUNCATED_LENGTH) - len(_TRUNCATION_MARKER)
    if len(text) <= kept_length + len(_TRUNCATION_MARKER):
        return text
    tail_length = kept_length // 2
    return text[: kept_length - tail_length] + _TRUNCATION_MARKER + text[-tail_length:]


def truncate_prompt(prompt: str, task: str, max_length: int) -> str:
    """Truncate the text before and after `task`, keeping `task` intact."""
    if not task or task not in prompt:
        return truncate_middle(prompt, max_length)
    prefix, _, suffix = prompt.partition(task)
    available_length = max_length - len(task)
    prefix = truncate_middle(prefix, max(available_length - len(suffix), available_length // 2))
    return prefix + task + truncate_middle(suffix, available_length - len(prefix))
