PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNEL_TESTS := tests/api/test_contract.py tests/solvers/test_lattice.py tests/rows tests/lists tests/mixture

.PHONY: demo test test-bounds test-package lint benchmark

demo: $(VENV)/.base
	$(BIN)/unproject demo

test: $(VENV)/.test
	$(BIN)/pytest -n auto

# Cached kernels ignore the flag, so this needs a cache of its own.
test-bounds: $(VENV)/.test
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$$cache $(BIN)/pytest -n auto $(KERNEL_TESTS)

test-package: $(VENV)/.lint
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	$(BIN)/python -m build --outdir $$work > $$work/build.log && \
	$(PYTHON) -m venv $$work/env && cd $$work && env/bin/pip install --quiet *.whl && \
	env/bin/unproject simulate -d 20 -k 3 -n 22 -o job && \
	env/bin/unproject recover job/directions.csv job/values.csv -o points.csv && \
	env/bin/unproject verify job/directions.csv job/values.csv job/points.csv

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.test $(VENV)/.benchmark
	$(BIN)/python -m benchmarks

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[all]" --group $*
	touch $@
