PYTHON ?= python3
PYTEST ?= --numprocesses 4

# `make demo` installs only the product; the other targets add the tools to the same environment.
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint services soak bench image-check constraints

demo: .venv/.product
	$(BIN)/betastream demo

test: .venv/.dev
	$(BIN)/pytest $(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

services: .venv/.dev
	$(BIN)/python -m tests.services

soak: .venv/.dev
	$(BIN)/python -m tests.soak $(SOAK)
	$(BIN)/python -m tests.soak --cluster $(SOAK)

bench: .venv/.dev .venv-peers/.ready
	$(BIN)/python -m tests.benchmarks $(BENCH)

image-check: .venv/.dev
	$(BIN)/python -m tests.deploy.image

constraints: .venv/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --upgrade \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.product

# Peers pin libraries of their own, so they get an environment of their own.
.venv-peers/.ready: tests/benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
