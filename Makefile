PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
export NLTK_DATA ?= $(CURDIR)/.venv/nltk_data

.PHONY: install demo test test-full lint generate bench

install: .venv/plain

demo: .venv/plain
	$(BIN)/vqadata demo -o demo --overwrite

test: .venv/dev
	$(BIN)/pytest -q -n auto --dist worksteal -m 'not full'

test-full: .venv/full .venv-lmms-eval/ready
	VQADATA_LMMS_EVAL_PYTHON=$(CURDIR)/.venv-lmms-eval/bin/python $(BIN)/pytest -q -n 2 --dist loadfile -m full

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

generate: .venv/plain
	$(BIN)/python scripts/generate.py

bench: .venv/bench
	$(BIN)/python -m benchmarks --ten-times --write

# Each file below marks a set of packages as installed.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/plain: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[dev]'
	touch $@

.venv/full: .venv/dev
	$(INSTALL) '.[annotate,embeddings,ocr,ray,test-server]'
	$(BIN)/python scripts/install_wordnet.py
	touch $@

.venv/bench: .venv/full
	$(INSTALL) '.[bench]'
	touch $@

# lmms-eval needs older versions of several libraries, so it gets its own environment.
.venv-lmms-eval/ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lmms-eval
	$(BIN)/uv pip install --quiet --python .venv-lmms-eval/bin/python --editable '.[lmms-eval]'
	touch $@
