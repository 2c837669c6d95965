"""An OTLP collector that accepts and discards every export. It prints its port."""

from concurrent.futures import ThreadPoolExecutor

import grpc

server = grpc.server(ThreadPoolExecutor(2))
for service in ("trace.v1.TraceService", "metrics.v1.MetricsService"):
    handlers = {"Export": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    service_name = f"opentelemetry.proto.collector.{service}"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service_name, handlers)])
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
server.wait_for_termination()
