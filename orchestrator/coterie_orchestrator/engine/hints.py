"""Measures the time that a run loses because calls with side effects execute in order."""

from collections import defaultdict

from coterie.v1 import run_pb2 as pb

_MIN_LOST_SECONDS = 1


class SerialCallTimer:
    def __init__(self) -> None:
        self._longest_seconds: dict[str, float] = {}
        """The longest call of each turn's current series of adjacent calls."""
        self._series_tools: defaultdict[str, set[str]] = defaultdict(set)
        self._tool_names: set[str] = set()
        self._lost_seconds = 0.0

    def add_call(self, turn_key: str, result: pb.ToolFinished) -> None:
        """Add a call that `concurrent` would have let execute together with its neighbors."""
        self._series_tools[turn_key].add(result.name)
        if (longest_seconds := self._longest_seconds.get(turn_key)) is not None:
            self._lost_seconds += min(longest_seconds, result.seconds)
            self._tool_names.update(self._series_tools[turn_key])
        self._longest_seconds[turn_key] = max(longest_seconds or 0, result.seconds)

    def end_series(self, turn_key: str) -> None:
        self._longest_seconds.pop(turn_key, None)
        self._series_tools.pop(turn_key, None)

    def build_hints(self) -> list[str]:
        if self._lost_seconds <= _MIN_LOST_SECONDS:
            return []
        return [
            f"Calls of {', '.join(sorted(self._tool_names))} took {self._lost_seconds:.1f} s "
            "longer because calls with side effects execute in order. If their order does not "
            "matter, set `concurrent: true` on the tool."
        ]
