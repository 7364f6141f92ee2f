PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

BUILD := $(BIN)/python -m hrljax.native.build
LOADED := $(BIN)/python -c 'from hrljax.native.library import status; assert status().level, status()'
CPP := hrljax/native/src
WARNINGS := -Wall -Wextra -Werror

# The environments of `test-oldest` and `test-newest`. A Python is a version or a path: uv finds it
# on this machine, or downloads it. 3.14 is the newest for which every dependency has wheels.
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.14
OLDEST_VENV ?= build/venv-oldest
NEWEST_VENV ?= build/venv-newest
UV ?= $(BIN)/uv
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS)
# Arguments for pytest, as in `make test TESTS=tests/planning`.
TESTS ?=

.PHONY: demo test test-oldest test-newest install-strict check check-python check-cpp sanitize docs bench gpu-check gpu-bench

demo: $(VENV)/.with-gym
	-$(BUILD) --if-stale
	$(BIN)/hrljax run demo -o runs/demo
	$(BIN)/hrljax explain runs/demo

# With no working compiler it tests the JAX forms. With one, C++ that does not compile is a failure.
define test-in
	$(1)/bin/python -m hrljax.native.build --if-stale || ! $(CXX) -fsyntax-only -x c++ /dev/null
	$(1)/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal $(TESTS)
endef

# Installs the `test` extra in $(1), on Python $(2), and moves each release to resolution $(3).
define resolve-in
	test -x $(1)/bin/python || $(UV) venv --quiet --python $(2) $(1)
	$(UV) pip install --quiet --python $(1)/bin/python --upgrade --resolution $(3) \
		--requirements pyproject.toml --extra test --editable .
endef

test: $(VENV)/.with-dev
	$(call test-in,$(VENV))

# Every dependency at its lower bound in pyproject.toml.
test-oldest: | $(filter $(BIN)/uv,$(UV))
	$(call resolve-in,$(OLDEST_VENV),$(OLDEST_PYTHON),lowest-direct)
	$(call test-in,$(OLDEST_VENV))

# The newest release of everything, looked up anew each time.
test-newest: | $(filter $(BIN)/uv,$(UV))
	$(call resolve-in,$(NEWEST_VENV),$(NEWEST_PYTHON),highest)
	$(call test-in,$(NEWEST_VENV))

# Leaves no native library but one that built with no warning.
install-strict:
	rm -rf hrljax/native/lib
	CXX="$${CXX:-c++} $(WARNINGS)" $(MAKE) $(VENV)/.with-dev

check: check-python check-cpp

check-python: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-cpp: $(VENV)/.with-dev
	$(BIN)/clang-format --dry-run -Werror $(CPP)/*
	$(BIN)/clang-tidy --quiet $(CPP)/library.cc -- -std=c++17 $(if $(filter x86_64,$(shell uname -m)),-mavx2 -mfma) \
		-isystem "$$($(BIN)/python -c 'from hrljax.native.build import headers; print(headers())')"
	$(BUILD) $(BUILD_FLAGS) $(WARNINGS)
	$(LOADED)

# The routines' tests under the address and undefined-behaviour sanitisers. It needs GCC.
sanitize: $(VENV)/.with-dev
	$(BUILD) --into build/sanitized --if-stale -O1 -g -UNDEBUG -D_GLIBCXX_ASSERTIONS \
		-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
	export LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 HRLJAX_NATIVE_DIR=build/sanitized; \
		$(LOADED) && $(BIN)/pytest -q --capture=sys tests/native/test_routines.py tests/native/test_discounted.py

# The manual and the API reference, in site/. A broken link or docstring stops the build.
docs: $(VENV)/.with-dev
	$(BIN)/mkdocs build

# `make bench ONLY=kernels` runs the workloads whose names contain that word.
bench: $(VENV)/.with-bench
	-$(BUILD) --if-stale
	$(BIN)/python -m benchmarks $(ONLY)

# Compile the main jobs for an H100, with no card, and count what they do. XLA's GPU compiler takes
# 0.7 GB and warns of a missing driver, so it has an environment of its own. JAX=0.10.2 picks a release.
GPU_VENV ?= build/gpu-check$(JAX)
gpu-check: $(GPU_VENV)/.with-compiler
	$(GPU_VENV)/bin/python -m benchmarks.accelerator.check $(ONLY)

$(GPU_VENV)/.with-compiler:
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) \
		$(addsuffix $(JAX:%===%),jax jaxlib jax-cuda13-plugin) nvidia-cuda-nvcc equinox lazy-loader psutil
	touch $@

# On a machine with a card: check its answers against the CPU's, and time it.
gpu-bench: $(VENV)/.with-cuda
	$(BIN)/python -m benchmarks.accelerator $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# Each target installs only the extra that it needs.
$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@
