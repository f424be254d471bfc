PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

# Two test workers share the cores, so idle threads should sleep and not spin.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2 --dist worksteal

.PHONY: demo test test-all test-oldest test-newest test-gpu lint docs bench bench-gpu

demo: $(VENV)/.core
	$(BIN)/python -m minidgl demo $(ARGS)

test: $(VENV)/.test
	$(PYTEST) -m "not slow" $(ARGS)

test-all: $(VENV)/.test $(VENV)/.peers .venv-packages/.done docs
	$(PYTEST) $(ARGS)

# The oldest versions that pyproject.toml allows. PyPI's torch brings gigabytes of CUDA, so that
# one comes from conda-forge, through micromamba.
OLDEST = .venv-oldest
test-oldest: $(OLDEST)/.ready
	OMP_WAIT_POLICY=passive CI= $(OLDEST)/bin/python -m pytest -q -n 2 --dist worksteal -m "not slow" \
	  --ignore tests/gpu --ignore tests/teaching --ignore tests/compat $(ARGS)

$(OLDEST)/.ready: pyproject.toml tests/oldest.txt
	micromamba create -q -y -p $(abspath $(OLDEST)) -c conda-forge python=3.11 pip "pytorch-cpu=2.9" "numpy=2.0"
	$(OLDEST)/bin/python -m pip install --quiet -r tests/oldest.txt --editable .
	@touch $@

# The newest Python, and the newest release of everything on PyPI, where torch brings 5 GB of CUDA.
# What it finds changes from week to week, so CI leaves it out. Delete the folder to upgrade Python.
NEWEST = .venv-newest
test-newest: $(NEWEST)/bin/python
	$< -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[plot,tables]" \
	  pandas pyarrow pytest pytest-xdist
	OMP_WAIT_POLICY=passive CI= $< -m pytest -q -n 2 --dist worksteal -m "not slow" \
	  --ignore tests/teaching --ignore tests/compat $(ARGS)

$(NEWEST)/bin/python:
	micromamba create -q -y -p $(abspath $(NEWEST)) -c conda-forge "python>=3.15" pip

# Published packages, whose requirements conflict with those of the peers.
.venv-packages/.done: tests/packages/requirements.txt
	$(PYTHON) -m venv --clear .venv-packages
	.venv-packages/bin/python -m pip install --quiet --no-compile --no-deps --requirement $<
	@touch $@

# The two GPU targets use the Python at hand, which must have a CUDA build of torch: they
# install nothing, so that they work offline. MINIDGL_SIMULATE=1 stands in for CUDA. See docs/gpu.md.
test-gpu:
	$(PYTHON) -c "from tests.device import DEVICE; assert DEVICE, 'torch finds no CUDA device'"
	CI=1 $(PYTHON) -m pytest -q -m gpu tests/gpu tests/ops tests/hetero/test_typed_devices.py $(ARGS)

bench-gpu:
	$(PYTHON) -m benchmarks.gpu $(ARGS)

lint: $(VENV)/.lint $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@mkdir -p build
	$(BIN)/python tools/python_blocks.py README.md > build/readme.py
	$(BIN)/pyright --pythonpath $(BIN)/python build/readme.py examples course
	$(BIN)/python tools/line_budget.py

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W -b html -d build/doctrees docs site

bench: $(VENV)/.peers .venv-packages/.done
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
