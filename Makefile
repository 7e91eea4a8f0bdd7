PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install

.PHONY: run quick test lint benchmark gpu

# Train on the embedded demo. Add overrides as: make run ARGS="tokenizer=subword"
run: .venv/.installed
	$(BIN)/asrdata $(ARGS)

# About a minute: without the tests that start processes or are slow. tests/conftest.py marks them.
quick: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not process and not slow" $(ARGS)

# Three workers, as tests that start processes spend much of their time waiting.
test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# The quick ones. docs/benchmarks.md names the others.
benchmark: .venv/.installed-dev
	for name in features pretrained acoustics stores shards batching windows startup text chain; do $(BIN)/python benchmarks/$$name.py || exit 1; done

# Check a GPU, with no download. ARGS="--device cpu" runs the same checks on the CPU.
gpu: .venv/.installed-dev
	$(BIN)/python benchmarks/gpu.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[dev]"
	touch $@ .venv/.installed
