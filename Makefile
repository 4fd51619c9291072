# Each target sets up what it needs under .venv and build/.
PYTHON ?= python3
INPUT ?= examples/sample.jsonl
OUTPUT ?= out
ARGS ?=

# Only the sample's own output is replaced unasked.
IS_SAMPLE = import os, sys, tokenbeam; d = tokenbeam.open(sys.argv[1]); \
	assert d.source_names == ["sample.jsonl"] and not d.manifest.datasets; \
	assert os.path.samefile(d.manifest.inputs[0].folder, "examples")

.PHONY: run test test-lowest lint bench conformance stress assets flex-template

run: .venv/.installed
	.venv/bin/tokenbeam tokenize '$(INPUT)' --output '$(OUTPUT)' \
		$$(.venv/bin/python -c '$(IS_SAMPLE)' '$(OUTPUT)' 2>/dev/null && echo --overwrite) $(ARGS)
	.venv/bin/tokenbeam verify '$(OUTPUT)'

test: assets
	.venv/bin/python -m pytest -n auto --maxprocesses 8 $(ARGS)

lint: .venv/.tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

conformance: assets
	.venv/bin/python -m tests.conformance.run $(ARGS)

# CORPUS is a folder of JSON Lines files with a `text` field: see docs/performance.md.
bench: assets
	.venv/bin/python -m benchmarks.run '$(CORPUS)' $(ARGS)

stress: assets
	FAULT_STRIDE=1 .venv/bin/python -m pytest -n auto tests/writer/test_recovery.py
	HISTORIES=300 .venv/bin/python -m pytest -n auto tests/writer/test_histories.py
	.venv/bin/python -m benchmarks.sweep
	.venv/bin/python -m benchmarks.stress '$(CORPUS)' $(ARGS)

# IMAGE is where to push the launcher's image, and TEMPLATE a gs:// file: see docs/clusters.md.
flex-template: .venv/.installed
	$(if $(and $(IMAGE),$(TEMPLATE)),,$(error Give IMAGE=... and TEMPLATE=gs://...))
	mkdir -p build
	.venv/bin/python -m tokenbeam.pipelines.cli.flex > build/flex-metadata.json
	.venv/bin/python -m pip freeze --exclude tokenbeam > constraints.txt
	docker build --platform linux/amd64 -t tokenbeam-worker $(ARGS) .
	docker build --platform linux/amd64 -t '$(IMAGE)' flex
	docker push '$(IMAGE)'
	gcloud dataflow flex-template build '$(TEMPLATE)' --image '$(IMAGE)' \
		--sdk-language PYTHON --metadata-file build/flex-metadata.json

.venv/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q --upgrade pip uv
	.venv/bin/uv pip install -q --python .venv --compile-bytecode -e .
	touch $@

.venv/.tools: .venv/.installed
	.venv/bin/uv pip install -q --python .venv --compile-bytecode -e '.[test]'
	touch $@

# This does nothing if they are already there.
assets: .venv/.tools
	.venv/bin/python -m tests.assets

# The core tests, in a new environment that has each dependency at its floor.
test-lowest: assets
	rm -rf build/lowest
	.venv/bin/uv venv -q --python .venv/bin/python build/lowest
	.venv/bin/uv pip install -q --python build/lowest --resolution lowest-direct \
		-e . --group test-lowest
	build/lowest/bin/python -m pytest -n auto --maxprocesses 8 --disable-warnings \
		@tests/lowest.txt $(ARGS)
