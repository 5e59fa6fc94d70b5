PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile

# The tests start many interpreters, each of which would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all conformance rusticl windows lint

demo: .venv/with-demo
	$(BIN)/headrace demo
	$(BIN)/headrace demo --track

test: .venv/with-test
	$(PYTEST) -m "not slow"

test-all: .venv/with-test
	$(PYTEST)

conformance: .venv/with-test
	$(BIN)/python -m tests.graph.conformance

# Mesa's driver for AMD and Mali GPUs, here on the CPU. Without it there is no device, and this fails.
rusticl: export OCL_ICD_VENDORS := /etc/OpenCL/vendors/rusticl.icd
rusticl: export RUSTICL_ENABLE := llvmpipe
rusticl: .venv/with-test
	$(BIN)/python -m tests.graph.conformance --device llvmpipe
	$(PYTEST) -m "not slow" -k "portable or preprocess or heads" tests/gpu/ops \
		tests/graph/builder/test_detection_kernels.py tests/stages/pictures/test_preprocess.py tests/stages/models/test_heads.py

# The wheel under Wine. Needs wine, micromamba and mediamtx, and keeps a Windows Python in .wine.
windows: .venv/with-test
	HEADRACE_WINE=.wine $(BIN)/python -m pytest tests/windows

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Installs one extra, and a CPU driver if the machine has no OpenCL driver of its own.
.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/headrace devices >/dev/null 2>&1 || $(BIN)/python -m pip install --quiet --editable ".[cpu]"
	touch $@
