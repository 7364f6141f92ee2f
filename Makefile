PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check docs bench

demo: $(VENV)/.with-gym
	$(BIN)/hrljax run four-rooms -o runs/demo

test: $(VENV)/.with-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

check: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, in site/. A broken link or docstring stops the build.
docs: $(VENV)/.with-dev
	$(BIN)/mkdocs build

# `make bench ONLY=kernels` runs the workloads whose names contain that word.
bench: $(VENV)/.with-bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each target installs only the extra that it needs.
$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --editable ".[$*]"
	touch $@
