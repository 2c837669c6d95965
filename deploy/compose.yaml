# Written by `coterie compose`. Put your changes in compose.override.yaml.
# Set OPENAI_API_KEY or ANTHROPIC_API_KEY, in the environment or in .env beside this file,
# and run `docker compose up`.
name: "coterie"

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  args:
    BASE_IMAGE: ${BASE_IMAGE:-python:3.11-slim}

x-hardened: &hardened
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:size=256m,mode=1777"]
  pids_limit: 1024
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  logging: {driver: local}
  depends_on: &keys
    keys: {condition: service_completed_successfully}

x-health: &health {interval: 3s, timeout: 3s, retries: 3, start_period: 60s}

# A container on several networks forwards no packets, and answers ARP only per interface.
x-no-forwarding: &no-forwarding {net.ipv4.ip_forward: 0, net.ipv4.conf.all.arp_ignore: 1}

x-telemetry: &telemetry
  OTEL_EXPORTER_OTLP_ENDPOINT: https://jaeger:4317
  OTEL_EXPORTER_OTLP_CERTIFICATE: /keys/ca.pem
  # Jaeger accepts only traces.
  OTEL_METRICS_EXPORTER: none
  OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT: ${OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT:-}
  COTERIE_LOG_LEVEL: ${COTERIE_LOG_LEVEL:-}

x-liveness: &liveness
  <<: *telemetry
  COTERIE_LIVENESS_TIMEOUT: ${COTERIE_LIVENESS_TIMEOUT:-}
  COTERIE_HEARTBEAT_FILE: /tmp/coterie-heartbeat
  # An agent stores nothing, and its confinement would hide a volume at the image's default, /data.
  COTERIE_HOME: /nonexistent
  COTERIE_CONFINEMENT: ${COTERIE_CONFINEMENT:-}

x-model: &model
  <<: *liveness
  OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
  OPENAI_ORG_ID: ${OPENAI_ORG_ID:-}
  OPENAI_PROJECT_ID: ${OPENAI_PROJECT_ID:-}
  ANTHROPIC_BASE_URL: ${ANTHROPIC_BASE_URL:-}
  COTERIE_MODEL: ${COTERIE_MODEL:-}

x-agent: &agent
  <<: *hardened
  # The port accepts connections even while the event loop is blocked, but heartbeats stop.
  healthcheck:
    <<: *health
    test: [CMD, bash, -c, '(( $$(date +%s) - $$(date -r "$$COTERIE_HEARTBEAT_FILE" +%s) < 3 ))']
  extra_hosts: ["host.docker.internal:host-gateway"]

services:
  # Generates missing keys, and exits. `docker compose run --rm keys --rotate` rotates them.
  keys:
    <<: *hardened
    build: {<<: *build, target: keys}
    entrypoint:
      - coterie
      - keys
      - "solver"
      - "delivery"
      - "trip"
      - --out=/issued
      - --host=orchestrator-access
    restart: "no"
    depends_on: {}
    network_mode: none
    volumes:
      - keys:/issued
      - keys-orchestrator:/issued/orchestrator
      - keys-jaeger:/issued/jaeger
      - keys-solver-planner:/issued/solver-planner
      - keys-solver-executor:/issued/solver-executor
      - keys-solver-reviewer:/issued/solver-reviewer
      - keys-delivery-analyst:/issued/delivery-analyst
      - keys-delivery-engineer:/issued/delivery-engineer
      - keys-delivery-tester:/issued/delivery-tester
      - keys-delivery-owner:/issued/delivery-owner
      - keys-trip-manager:/issued/trip-manager
      - keys-trip-weather:/issued/trip-weather
      - keys-trip-activities:/issued/trip-activities
      - keys-trip-restaurants:/issued/trip-restaurants
      - keys-trip-transport:/issued/trip-transport
      - keys-trip-events:/issued/trip-events
      - keys-trip-budget:/issued/trip-budget
      - keys-trip-summarizer:/issued/trip-summarizer

  orchestrator:
    <<: *hardened
    build: {<<: *build, target: orchestrator}
    command:
      - orchestrator
      - "solver"
      - "delivery"
      - "trip"
      # Listen only on the `access` network, which no agent joins.
      - --grpc=orchestrator-access:7410
      - --http=orchestrator-access:7411
      - --agent=solver/planner=solver-planner:7420
      - --agent=solver/executor=solver-executor:7420
      - --agent=solver/reviewer=solver-reviewer:7420
      - --agent=delivery/analyst=delivery-analyst:7420
      - --agent=delivery/engineer=delivery-engineer:7420
      - --agent=delivery/tester=delivery-tester:7420
      - --agent=delivery/owner=delivery-owner:7420
      - --agent=trip/manager=trip-manager:7420
      - --agent=trip/weather=trip-weather:7420
      - --agent=trip/activities=trip-activities:7420
      - --agent=trip/restaurants=trip-restaurants:7420
      - --agent=trip/transport=trip-transport:7420
      - --agent=trip/events=trip-events:7420
      - --agent=trip/budget=trip-budget:7420
      - --agent=trip/summarizer=trip-summarizer:7420
    environment:
      <<: *telemetry
      COTERIE_JAEGER_URL: http://localhost:${COTERIE_JAEGER_PORT:-16686}
      # The console's traffic stays on this machine, and browsers do not trust the private CA.
      COTERIE_HTTP_TLS: ${COTERIE_HTTP_TLS:-off}
      COTERIE_ALLOWED_ORIGINS: ${COTERIE_ALLOWED_ORIGINS:-}
      COTERIE_RETENTION: ${COTERIE_RETENTION:-}
    ports:
      - 127.0.0.1:${COTERIE_GRPC_PORT:-7410}:7410
      - 127.0.0.1:${COTERIE_HTTP_PORT:-7411}:7411
    volumes: ["keys-orchestrator:/keys:ro", "journal:/data"]
    healthcheck: {<<: *health, test: [CMD, bash, -c, ": </dev/tcp/orchestrator-access/7410"]}
    sysctls: *no-forwarding
    # Wait for the agents, but start even if one of them fails.
    depends_on:
      <<: *keys
      solver-planner: {condition: service_healthy, required: false}
      solver-executor: {condition: service_healthy, required: false}
      solver-reviewer: {condition: service_healthy, required: false}
      delivery-analyst: {condition: service_healthy, required: false}
      delivery-engineer: {condition: service_healthy, required: false}
      delivery-tester: {condition: service_healthy, required: false}
      delivery-owner: {condition: service_healthy, required: false}
      trip-manager: {condition: service_healthy, required: false}
      trip-weather: {condition: service_healthy, required: false}
      trip-activities: {condition: service_healthy, required: false}
      trip-restaurants: {condition: service_healthy, required: false}
      trip-transport: {condition: service_healthy, required: false}
      trip-events: {condition: service_healthy, required: false}
      trip-budget: {condition: service_healthy, required: false}
      trip-summarizer: {condition: service_healthy, required: false}
    networks:
      access: {aliases: [orchestrator-access]}
      agent-solver-planner:
      agent-solver-executor:
      agent-solver-reviewer:
      agent-delivery-analyst:
      agent-delivery-engineer:
      agent-delivery-tester:
      agent-delivery-owner:
      agent-trip-manager:
      agent-trip-weather:
      agent-trip-activities:
      agent-trip-restaurants:
      agent-trip-transport:
      agent-trip-events:
      agent-trip-budget:
      agent-trip-summarizer:

  jaeger:
    <<: *hardened
    image: jaegertracing/jaeger:2.20.0
    command: [--config=/etc/jaeger.yaml]
    ports: ["127.0.0.1:${COTERIE_JAEGER_PORT:-16686}:16686"]
    volumes: ["keys-jaeger:/keys:ro", "./jaeger.yaml:/etc/jaeger.yaml:ro,z"]
    healthcheck: {<<: *health, test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:13133/status"]}
    sysctls: *no-forwarding
    networks:
      access: {aliases: [jaeger-access]}
      agent-solver-planner:
      agent-solver-executor:
      agent-solver-reviewer:
      agent-delivery-analyst:
      agent-delivery-engineer:
      agent-delivery-tester:
      agent-delivery-owner:
      agent-trip-manager:
      agent-trip-weather:
      agent-trip-activities:
      agent-trip-restaurants:
      agent-trip-transport:
      agent-trip-events:
      agent-trip-budget:
      agent-trip-summarizer:

  solver-planner:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "solver", "planner", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${SOLVER_PLANNER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${SOLVER_PLANNER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-solver-planner:/keys:ro"]
    networks: [agent-solver-planner]

  solver-executor:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "solver", "executor", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${SOLVER_EXECUTOR_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${SOLVER_EXECUTOR_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-solver-executor:/keys:ro"]
    networks: [agent-solver-executor]

  solver-reviewer:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "solver", "reviewer", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${SOLVER_REVIEWER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${SOLVER_REVIEWER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-solver-reviewer:/keys:ro"]
    networks: [agent-solver-reviewer]

  delivery-analyst:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "delivery", "analyst", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${DELIVERY_ANALYST_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${DELIVERY_ANALYST_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-delivery-analyst:/keys:ro"]
    networks: [agent-delivery-analyst]

  delivery-engineer:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "delivery", "engineer", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${DELIVERY_ENGINEER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${DELIVERY_ENGINEER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-delivery-engineer:/keys:ro"]
    networks: [agent-delivery-engineer]

  delivery-tester:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "delivery", "tester", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *liveness
    volumes: ["keys-delivery-tester:/keys:ro"]
    networks: [agent-delivery-tester]
    extra_hosts: []
    # Docker's default seccomp and AppArmor profiles both block the sandbox's mounts.
    security_opt: ["no-new-privileges:true", "seccomp=./seccomp.json", "apparmor=unconfined"]

  delivery-owner:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "delivery", "owner", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${DELIVERY_OWNER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${DELIVERY_OWNER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-delivery-owner:/keys:ro"]
    networks: [agent-delivery-owner]

  trip-manager:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "manager", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${TRIP_MANAGER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_MANAGER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-manager:/keys:ro"]
    networks: [agent-trip-manager]

  trip-weather:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "weather", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "SERPER_API_KEY": ${TRIP_WEATHER_SERPER_API_KEY:-${SERPER_API_KEY:-}}
      "OPENAI_API_KEY": ${TRIP_WEATHER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_WEATHER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-weather:/keys:ro"]
    networks: [agent-trip-weather]

  trip-activities:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "activities", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "SERPER_API_KEY": ${TRIP_ACTIVITIES_SERPER_API_KEY:-${SERPER_API_KEY:-}}
      "OPENAI_API_KEY": ${TRIP_ACTIVITIES_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_ACTIVITIES_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-activities:/keys:ro"]
    networks: [agent-trip-activities]

  trip-restaurants:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "restaurants", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "SERPER_API_KEY": ${TRIP_RESTAURANTS_SERPER_API_KEY:-${SERPER_API_KEY:-}}
      "OPENAI_API_KEY": ${TRIP_RESTAURANTS_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_RESTAURANTS_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-restaurants:/keys:ro"]
    networks: [agent-trip-restaurants]

  trip-transport:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "transport", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "SERPER_API_KEY": ${TRIP_TRANSPORT_SERPER_API_KEY:-${SERPER_API_KEY:-}}
      "OPENAI_API_KEY": ${TRIP_TRANSPORT_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_TRANSPORT_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-transport:/keys:ro"]
    networks: [agent-trip-transport]

  trip-events:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "events", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "SERPER_API_KEY": ${TRIP_EVENTS_SERPER_API_KEY:-${SERPER_API_KEY:-}}
      "OPENAI_API_KEY": ${TRIP_EVENTS_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_EVENTS_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-events:/keys:ro"]
    networks: [agent-trip-events]

  trip-budget:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "budget", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "SERPER_API_KEY": ${TRIP_BUDGET_SERPER_API_KEY:-${SERPER_API_KEY:-}}
      "OPENAI_API_KEY": ${TRIP_BUDGET_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_BUDGET_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-budget:/keys:ro"]
    networks: [agent-trip-budget]

  trip-summarizer:
    <<: *agent
    build: {<<: *build, target: runtime}
    command: [agent, "trip", "summarizer", "--grpc=0.0.0.0:7420"]
    environment:
      <<: *model
      "OPENAI_API_KEY": ${TRIP_SUMMARIZER_OPENAI_API_KEY:-${OPENAI_API_KEY:-}}
      "ANTHROPIC_API_KEY": ${TRIP_SUMMARIZER_ANTHROPIC_API_KEY:-${ANTHROPIC_API_KEY:-}}
    volumes: ["keys-trip-summarizer:/keys:ro"]
    networks: [agent-trip-summarizer]

x-isolated: &isolated
  internal: true
  # The bridge gets no IP address, so the host is unreachable from this network too.
  driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}

networks:
  # Docker routes published ports to a container's first network by name, so this must sort first.
  access:
  agent-solver-planner:
  agent-solver-executor:
  agent-solver-reviewer:
  agent-delivery-analyst:
  agent-delivery-engineer:
  agent-delivery-tester: *isolated
  agent-delivery-owner:
  agent-trip-manager:
  agent-trip-weather:
  agent-trip-activities:
  agent-trip-restaurants:
  agent-trip-transport:
  agent-trip-events:
  agent-trip-budget:
  agent-trip-summarizer:

volumes:
  journal:
  keys:
  keys-orchestrator:
  keys-jaeger:
  keys-solver-planner:
  keys-solver-executor:
  keys-solver-reviewer:
  keys-delivery-analyst:
  keys-delivery-engineer:
  keys-delivery-tester:
  keys-delivery-owner:
  keys-trip-manager:
  keys-trip-weather:
  keys-trip-activities:
  keys-trip-restaurants:
  keys-trip-transport:
  keys-trip-events:
  keys-trip-budget:
  keys-trip-summarizer:
