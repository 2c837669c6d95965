"""Lets the CLI find the orchestrator that serves a data directory, with no configuration."""

import contextlib
import fcntl
from collections.abc import Iterator

from coterie._internal.addresses import replace_wildcard_host
from coterie._internal.data_directory import DataDirectory


@contextlib.contextmanager
def publish_server_address(data_directory: DataDirectory, address: str) -> Iterator[None]:
    """Only the first server publishes. Its lock ends with it, so no stale address is read."""
    with data_directory.server_address_file.open("a") as file:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.truncate(0)
            file.write(replace_wildcard_host(address))
            file.flush()
        yield


def read_server_address(data_directory: DataDirectory) -> str | None:
    with contextlib.suppress(OSError), data_directory.server_address_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read() or None
    return None
