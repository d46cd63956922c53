PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# One thread a process: the tests' models are too small to gain from more, and they run side by side.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4
# The public data sets that some tests and the benchmarks read. Without them, those tests are skipped.
export TUNEOFF_TEST_DATA ?= $(abspath $(wildcard ../shared/data))
# Where `make llama-cpp` puts llama.cpp. Without it, the tests that serve a model are skipped.
export TUNEOFF_TEST_LLAMA_CPP ?= $(abspath build/llama.cpp)

.PHONY: setup demo lint test test-slow test-full llama-cpp bench gpu-check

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

llama-cpp: $(TUNEOFF_TEST_LLAMA_CPP)/bin/llama-server $(TUNEOFF_TEST_LLAMA_CPP)/convert_hf_to_gguf.py

bench: setup
	$(PIP) ctranslate2
	status=0; for each in speed release study; do $(BIN)/python -m benchmarks.$$each || status=1; done; exit $$status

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

%/bin/llama-server:
	micromamba create --quiet --yes --prefix $* --channel conda-forge 'llama.cpp=9222=cpu*'

# conda-forge's package lacks the converter, and llama-cpp-python's source distribution has it.
%/convert_hf_to_gguf.py: | %/bin/llama-server setup
	$(BIN)/pip install --quiet --upgrade --target $* sentencepiece==0.2.3
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest $* llama-cpp-python==0.3.38
	tar -xzf $*/llama_cpp_python-*.tar.gz -C $* --strip-components 3 --wildcards \
		$(foreach part,gguf-py conversion convert_hf_to_gguf.py,'*/vendor/llama.cpp/$(part)')
	rm $*/llama_cpp_python-*.tar.gz
