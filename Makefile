# Everything is set up in .venv, from the pinned versions in requirements/.
SYSTEM_PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTHON := $(BIN)/python
# torch looks for ninja on the PATH.
export PATH := $(BIN):$(PATH)

NATIVE := $(shell find csrc -type f -not -name '*.pyc')
FORMATTED := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu')

.PHONY: demo test lint format build benchmark check-install

demo: build
	$(BIN)/tuckerops demo

test: build
	@# Idle threads that spin would take the cores from the other test processes.
	OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.requirements
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy tuckerops
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: $(VENV)/.requirements
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

benchmark: build $(VENV)/.peers
	$(PYTHON) -m benchmarks

check-install:
	bash scripts/check_install.sh

build: $(VENV)/.built

$(VENV)/.requirements: requirements/dev.txt
	$(SYSTEM_PYTHON) -m venv $(VENV)
	$(PYTHON) -m pip install -q -r $<
	touch $@

$(VENV)/.peers: requirements/peers.txt $(VENV)/.requirements
	$(PYTHON) -m pip install -q -r $<
	touch $@

$(VENV)/.built: $(VENV)/.requirements setup.py pyproject.toml $(NATIVE)
	@echo "Compiling the kernels; this takes a few minutes."
	$(PYTHON) -m pip install -q --no-build-isolation --no-deps -e .
	touch $@

-include scripts/cuda.mk
