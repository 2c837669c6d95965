"""Opens gRPC channels and server ports, with the options and TLS that both ends must agree on."""

import json
import ssl
from typing import Any

import grpc

from coterie._internal import limits
from coterie._internal.addresses import is_local_address
from coterie._internal.rpc import tls
from coterie.errors import InvalidInput

_KEEPALIVE_MS = 20_000
_COMMON_OPTIONS = (
    ("grpc.max_send_message_length", limits.MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
)
SERVER_OPTIONS = (
    *_COMMON_OPTIONS,
    ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 4),
    ("grpc.keepalive_permit_without_calls", 1),
    # Otherwise a second server binds the same port without error and receives half of the calls.
    ("grpc.so_reuseport", 0),
    # gRPC cancels calls at random once 1,000 are pending.
    ("grpc.server.max_pending_requests", limits.MAX_QUEUED_RUNS * 2),
    ("grpc.server.max_pending_requests_hard_limit", limits.MAX_QUEUED_RUNS * 4),
)
_CHANNEL_OPTIONS = (
    *_COMMON_OPTIONS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
)


def load_channel_credentials(
    address: str, tls_setting: str | None = None
) -> grpc.ChannelCredentials | None:
    """Return a client's credentials. Without a setting, a remote server needs a public CA."""
    tls_setting = tls_setting or tls.get_tls_setting()
    if not (tls_setting or is_local_address(address)):
        return grpc.ssl_channel_credentials()
    ca_file = tls.resolve_pem_file(address, tls.CA_FILE, tls_setting)
    return load_ca_credentials(ca_file)


def load_ca_credentials(ca_file: tls.PemFile | None) -> grpc.ChannelCredentials | None:
    return grpc.ssl_channel_credentials(ca_file.read()) if ca_file else None


def open_async_channel(
    address: str, credentials: grpc.ChannelCredentials | None = None, peer_name: str = ""
) -> grpc.aio.Channel:
    """`peer_name` replaces the host of `address` in requests, and in certificate verification."""
    options = (*_CHANNEL_OPTIONS, *([("grpc.default_authority", peer_name)] if peer_name else []))
    if not credentials:
        return grpc.aio.insecure_channel(address, options)
    return grpc.aio.secure_channel(address, credentials, options)


def open_blocking_channel(
    address: str, credentials: grpc.ChannelCredentials | None = None
) -> grpc.Channel:
    if not credentials:
        return grpc.insecure_channel(address, _CHANNEL_OPTIONS)
    return grpc.secure_channel(address, credentials, _CHANNEL_OPTIONS)


def add_server_port(server: grpc.aio.Server, address: str) -> int:
    identity_file = tls.resolve_pem_file(address, tls.IDENTITY_FILE, tls.get_tls_setting())
    if not identity_file:
        return server.add_insecure_port(address)

    def load_certificate() -> grpc.ServerCertificateConfiguration:
        pem = identity_file.read()
        return grpc.ssl_server_certificate_configuration([(pem, pem)])

    # gRPC calls this before each handshake, and keeps its certificate if the result is `None`.
    def reload_if_changed() -> Any:
        return load_certificate() if identity_file.poll_changed() else None

    return server.add_secure_port(
        address, grpc.dynamic_ssl_server_credentials(load_certificate(), reload_if_changed)
    )


def create_server_ssl_context(address: str = "localhost:0") -> ssl.SSLContext | None:
    """Return the HTTP server's context, which reloads a rotated certificate."""
    identity_file = tls.resolve_pem_file(address, tls.IDENTITY_FILE, tls.get_http_tls_setting())
    if not identity_file:
        return None

    def load_context() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(identity_file.path)
        except OSError as error:
            raise InvalidInput(f"cannot use {identity_file.path}: {error.strerror}") from None
        return context

    initial_context = current_context = load_context()

    def select_current_context(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal current_context
        if identity_file.poll_changed():
            current_context = load_context()
        connection.context = current_context

    initial_context.sni_callback = select_current_context
    return initial_context
