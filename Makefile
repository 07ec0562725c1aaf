PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-package lint docs benchmark

demo: $(VENV)/.base
	$(BIN)/unproject demo

test: $(VENV)/.test
	$(BIN)/pytest -n auto

# The wheel, away from the source, on the lowest versions that it declares: first alone, then with its extras.
test-package: $(VENV)/.lint
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && \
	$(BIN)/python -m build --outdir $$work > $$work/build.log && \
	$(BIN)/python .ci/floors.py > $$work/floors.txt && \
	$(PYTHON) -m venv $$work/env && cd $$work && wheel=$$(echo *.whl) && \
	env/bin/pip install --quiet --no-compile --constraint floors.txt $$wheel && \
	env/bin/unproject demo && \
	env/bin/unproject simulate -d 20 -k 3 -n 22 -o job && \
	env/bin/unproject recover job/directions.csv job/values.csv -o points.csv && \
	env/bin/pip install --quiet --no-compile --constraint floors.txt "$$wheel[all]" && \
	env/bin/unproject verify job/directions.csv job/values.csv job/points.csv --plot points.png

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

benchmark: $(VENV)/.test $(VENV)/.benchmark
	$(BIN)/python -m benchmarks

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[all]" --group $*
	touch $@
