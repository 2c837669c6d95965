# Written by `coterie compose`.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS runtime
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN command -v bwrap || (apt-get update && apt-get install -y --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists/*)
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home coterie \
    && install -d -o coterie -g coterie -m 700 /data /keys
WORKDIR /src
# Dependencies are installed first, so that a code change reuses their cached layer.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['anthropic'], sep='\n')" > requirements.txt \
    && pip install -r requirements.txt -c constraints.txt
COPY coterie coterie
COPY services/coterie_agent services/coterie_agent
COPY services/coterie_model services/coterie_model
COPY orchestrator/coterie_orchestrator orchestrator/coterie_orchestrator
RUN touch README.md && pip install --no-deps .
WORKDIR /
ENV COTERIE_HOME=/data COTERIE_KEYS=/keys COTERIE_TLS=/keys
USER 10001:10001
ENTRYPOINT ["coterie"]

FROM runtime AS orchestrator

FROM orchestrator AS keys
USER root
# A new volume inherits the owner of its mount point.
RUN install -d -o coterie -g coterie -m 700 /issued /issued/orchestrator /issued/jaeger \
    /issued/solver-planner \
    /issued/solver-executor \
    /issued/solver-reviewer \
    /issued/delivery-analyst \
    /issued/delivery-engineer \
    /issued/delivery-tester \
    /issued/delivery-owner \
    /issued/trip-manager \
    /issued/trip-weather \
    /issued/trip-activities \
    /issued/trip-restaurants \
    /issued/trip-transport \
    /issued/trip-events \
    /issued/trip-budget \
    /issued/trip-summarizer
USER 10001:10001
