"""A fake Jaeger, on the addresses and with the certificate that jaeger.yaml names."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import yaml
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from coterie._internal.addresses import parse_host_port

config = yaml.safe_load(Path("/etc/jaeger.yaml").read_text())
receiver = config["receivers"]["otlp"]["protocols"]["grpc"]


class PrintingTraceService(trace_service_pb2_grpc.TraceServiceServicer):
    def Export(self, request, context):
        for group in request.resource_spans:
            (name,) = (
                attribute.value
                for attribute in group.resource.attributes
                if attribute.key == "service.name"
            )
            for span in (span for scope in group.scope_spans for span in scope.spans):
                print(span.trace_id.hex(), name.string_value, flush=True)
        return trace_service_pb2.ExportTraceServiceResponse()


def load_certificate():
    key_pair = [Path(receiver["tls"][name]).read_bytes() for name in ("key_file", "cert_file")]
    return grpc.ssl_server_certificate_configuration([key_pair])


server = grpc.server(ThreadPoolExecutor(1))
trace_service_pb2_grpc.add_TraceServiceServicer_to_server(PrintingTraceService(), server)
server.add_secure_port(
    receiver["endpoint"], grpc.dynamic_ssl_server_credentials(load_certificate(), load_certificate)
)
server.start()
host, port = parse_host_port(config["extensions"]["jaeger_query"]["http"]["endpoint"])
with socket.create_server((host, port)) as ui_listener:
    while True:
        with ui_listener.accept()[0] as connection:
            connection.sendall(b"traces")
