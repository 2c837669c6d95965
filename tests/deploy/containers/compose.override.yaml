x-script: &script
  build:
    context: .
    target: runtime
    args: {BASE_IMAGE: "${BASE_IMAGE:-python:3.11-slim}"}
  init: true

services:
  model:
    <<: *script
    entrypoint: [python, /model.py]
    volumes: ["./model.py:/model.py:ro,z"]
    networks:
      - agent-delivery-analyst
      - agent-delivery-engineer
      - agent-delivery-owner
      - agent-relay-first
      - agent-relay-second

  # The test needs no image but the base.
  jaeger:
    <<: *script
    image: !reset null
    entrypoint: [python, /collector.py]
    volumes: ["./collector.py:/collector.py:ro,z"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/4317"]
