# Written by `coterie compose`.
service:
  extensions: [jaeger_storage, jaeger_query, healthcheckv2]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [jaeger_storage_exporter]

receivers:
  # The only port that agents can reach.
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
        max_recv_msg_size_mib: 64
        tls:
          cert_file: /keys/tls.pem
          key_file: /keys/tls.pem
          reload_interval: 1s

processors:
  batch:

exporters:
  jaeger_storage_exporter:
    trace_storage: recent

extensions:
  jaeger_storage:
    backends:
      recent:
        memory:
          max_traces: 20000
  jaeger_query:
    storage:
      traces: recent
    http:
      # This name is Jaeger's address on the `access` network, which no agent joins.
      endpoint: jaeger-access:16686
    grpc:
      endpoint: localhost:16685
  healthcheckv2:
    use_v2: true
    http:
      endpoint: 127.0.0.1:13133
