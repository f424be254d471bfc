PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-all test-gpu lint docs bench bench-gpu

demo: $(VENV)/.core
	$(BIN)/python -m minidgl demo $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 -m "not slow" $(ARGS)

test-all: $(VENV)/.test $(VENV)/.peers docs
	$(BIN)/python -m pytest -q -n 2 $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

# One marker file for each extra in pyproject.toml.
$(VENV)/.%: $(VENV)/.core
	$(INSTALL) ".[$*]"
	@touch $@
