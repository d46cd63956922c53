PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# One thread a process: the tests' models are too small to gain from more, and they run side by side.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4
# The public data sets that some tests and the benchmarks read. Without them, those tests are skipped.
export TUNEOFF_TEST_DATA ?= $(abspath $(wildcard ../shared/data))

.PHONY: setup demo lint test test-slow test-full bench gpu-check

setup: .venv/dev-installed

demo: .venv/installed
	$(BIN)/tuneoff demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup
	$(PYTEST)

test-slow: setup
	$(PYTEST) -m 'slow and not full'

test-full: setup
	$(PYTEST) -m full

bench: setup
	$(BIN)/python -m benchmarks.speed

# It installs nothing, so that it also runs on a machine that has the libraries and no network.
gpu-check:
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@
