PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
PYTEST := $(BIN)/python -m pytest
PROTOS := $(wildcard protos/coterie/v1/*.proto)
STUBS ?= .
# The commit of the latest release, with which the protos must stay compatible.
RELEASE_COMMIT := 586bc6b1e76dd15465de3ec50a6b08cde76c009a
TASK ?= What is 17 * 23 plus the number of departments at Embr Corp?
export TASK

.PHONY: install run test lint stubs constraints lint-protos lint-js chaos test-faults test-web \
	test-package test-cluster test-compose test-interop test-model bench eval

install: $(INSTALLED)

# pip 25.1 added --group.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Coterie needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(PIP_INSTALL) 'pip>=25.1'
	$(PIP_INSTALL) --constraint constraints.txt --group dev --editable '.[local,anthropic,mcp,azure,cluster]'
	@touch $@

run: install
	$(BIN)/coterie run solver "$$TASK"

test: lint
	$(PYTEST) -q -n auto --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@generated=$$(mktemp -d) && trap 'rm -rf "$$generated"' EXIT && mkdir -p "$$generated/coterie/v1" && \
		$(MAKE) --silent stubs STUBS="$$generated" && \
		diff -rq -x __pycache__ -x __init__.py "$$generated/coterie/v1" coterie/v1 || \
		{ echo "The stubs are stale: run make stubs"; exit 1; }

stubs:
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--descriptor_set_out=$(STUBS)/coterie/v1/descriptors.binpb --include_source_info \
		--plugin=$(BIN)/protoc-gen-mypy --mypy_out=quiet:$(STUBS) \
		--plugin=$(BIN)/protoc-gen-mypy_grpc --mypy_grpc_out=quiet:$(STUBS) $(PROTOS)

constraints:
	uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

lint-protos:
	buf lint
	git archive $(RELEASE_COMMIT) buf.yaml protos | buf breaking --against '-#format=tar'

lint-js:
	biome lint --error-on-warnings --no-errors-on-unmatched

chaos: install
	$(PYTEST) -s -m chaos

test-faults: install
	$(PYTEST) -q -n 4 --dist loadfile -m faults

test-web: install
	$(PYTEST) -m browser

test-package: install
	$(PYTEST) -m package

test-cluster: install
	$(PYTEST) -s -m cluster

test-compose: install
	$(PYTEST) -m compose

test-interop: install
	$(PYTEST) -m interop

test-model: install
	$(PYTEST) -m local_model

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

eval: install
	$(BIN)/python -m benchmarks.eval $(ARGS)
