# Each target sets up what it needs under .venv and build/.
PYTHON ?= python3
INPUT ?= examples/sample.jsonl
OUTPUT ?= out
ARGS ?=

.PHONY: run test lint bench conformance stress

run: .venv/.installed
	.venv/bin/tokenbeam tokenize '$(INPUT)' --output '$(OUTPUT)' --overwrite $(ARGS)
	.venv/bin/tokenbeam verify '$(OUTPUT)'

test: .venv/.assets
	.venv/bin/python -m pytest -n auto --maxprocesses 8 $(ARGS)

lint: .venv/.tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

conformance: .venv/.assets
	.venv/bin/python -m tests.conformance.run $(ARGS)

# CORPUS is a folder of JSON Lines files with a `text` field: see docs/performance.md.
bench: .venv/.assets
	.venv/bin/python -m benchmarks.run '$(CORPUS)' $(ARGS)

stress: .venv/.assets
	.venv/bin/python -m benchmarks.stress '$(CORPUS)' $(ARGS)

.venv/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q --upgrade pip uv
	.venv/bin/uv pip install -q --python .venv --compile-bytecode -e .
	touch $@

.venv/.tools: .venv/.installed
	.venv/bin/uv pip install -q --python .venv --compile-bytecode -e '.[test]'
	touch $@

.venv/.assets: .venv/.tools tests/assets.py $(if $(wildcard build/assets/stamp),,fetch)
	.venv/bin/python -m tests.assets
	touch $@

.PHONY: fetch
