"""Decides when a connection requires TLS, and reads the PEM files for it.

`COTERIE_TLS` is a directory or `off`. If it is unset, only local addresses may use plaintext, so
no traffic crosses a network unencrypted by default.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from coterie._internal.addresses import is_local_address, is_unix_address
from coterie._internal.names import build_ascii_name
from coterie.errors import InvalidInput

log = logging.getLogger("coterie.tls")

TLS_VARIABLE = "COTERIE_TLS"
OFF = "off"
CA_FILE = "ca.pem"
IDENTITY_FILE = "tls.pem"
"""A private key and its certificate, in one file so that both are replaced atomically."""


class PemFile:
    """A PEM file that a key rotation may replace at any time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._version = self._stat_version()

    def poll_changed(self) -> bool:
        """Return whether the file has changed since the previous call."""
        previous, self._version = self._version, self._stat_version()
        return previous != self._version

    def read(self) -> bytes:
        try:
            data = self.path.read_bytes()
        except OSError as error:
            problem = error.strerror
        else:
            if b"-----BEGIN " in data:
                return data
            problem = "it is not a PEM file"
        raise InvalidInput(f"cannot use {self.path}: {problem}; `coterie keys` creates this file")

    def _stat_version(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns


def get_tls_setting() -> str:
    return os.environ.get(TLS_VARIABLE, "")


def get_http_tls_setting(environ: Mapping[str, str] = os.environ) -> str:
    """`COTERIE_HTTP_TLS=off` avoids browser warnings about the private CA."""
    return OFF if environ.get("COTERIE_HTTP_TLS") == OFF else environ.get(TLS_VARIABLE, "")


def build_agent_hostname(qualified_name: str) -> str:
    """Return the DNS name in an agent's certificate, which is independent of its address."""
    team, _, agent = map(build_ascii_name, qualified_name.partition("/"))
    return f"{agent}.{team}.coterie.internal".lower()


def resolve_pem_file(address: str, file_name: str, tls_setting: str) -> PemFile | None:
    """Return the PEM file that `address` requires under `tls_setting`, or `None` for plaintext."""
    if is_unix_address(address) or (tls_setting in ("", OFF) and is_local_address(address)):
        return None
    if not tls_setting:
        raise InvalidInput(
            f"{address} is not a loopback address, so it needs TLS: set {TLS_VARIABLE} to a "
            f"directory from `coterie keys`, or to `{OFF}` if the network is otherwise encrypted"
        )
    if tls_setting == OFF:
        log.warning("%s uses plaintext, because TLS is turned off", address)
        return None
    return PemFile(Path(tls_setting, file_name).expanduser())
