"""Reads a run's blobs, and puts them back into the messages that omit them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from coterie._internal.message_values import set_value
from coterie.errors import NotFound
from coterie.v1 import run_pb2 as pb
from coterie_orchestrator.journal.paging import split_into_pages

# The tag and length that precede a message in a response.
_FIELD_HEADER_BYTES = 6


class BlobReader:
    """Every method raises `NotFound` for a blob that the run does not refer to."""

    def __init__(
        self, execute_query: Callable[..., Awaitable[Sequence[Sequence[Any]]]], run_id: str
    ) -> None:
        self._execute_query, self._run_id = execute_query, run_id

    async def read_blob(self, sha256: str, byte_range: range | None = None) -> bytes:
        column = "content"
        if byte_range:
            column = f"substr(content, {byte_range.start + 1:d}, {len(byte_range):d})"
        return (await self._select_contents({sha256}, column))[sha256]

    async def restore_values(self, messages: Sequence[pb.Event | pb.Run], max_bytes: float) -> None:
        """Restore each message's `omitted_values`, smallest first, while all fit in `max_bytes`."""
        remaining_bytes = max_bytes - sum(
            message.ByteSize() + _FIELD_HEADER_BYTES for message in messages
        )
        for message in messages:
            fitting_values, oversized_values = [], []
            for value in sorted(message.omitted_values, key=lambda value: value.size):
                if value.size <= remaining_bytes:
                    remaining_bytes -= value.size
                    fitting_values.append(value)
                else:
                    oversized_values.append(value)
            for page in split_into_pages(fitting_values, lambda value: value.size):
                contents = await self._select_contents({value.sha256 for value in page}, "content")
                for value in page:
                    set_value(message, value.path, contents[value.sha256])
            message.ClearField("omitted_values")
            message.omitted_values.extend(oversized_values)

    async def _select_contents(self, hashes: Collection[str], column: str) -> dict[str, bytes]:
        rows = await self._execute_query(
            f"SELECT sha256, {column} FROM run_blobs JOIN blobs USING (sha256) "
            f"WHERE run_id = ? AND run_blobs.sha256 IN ({', '.join('?' * len(hashes))})",
            self._run_id,
            *hashes,
        )
        contents = {row[0]: row[1] for row in rows}
        if missing_hashes := set(hashes) - contents.keys():
            raise NotFound(f"run {self._run_id} has no blob {min(missing_hashes)}")
        return contents
