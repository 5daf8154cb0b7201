# `make demo` and `make test` each set up all that they need, and keep it for the next call.
PYTHON ?= python3
BIN := .venv/bin

# Without one of these components its tests skip and the demo says what it could not check.
# CI must have them all.
OPTIONAL := $(if $(filter true,$(CI)),,-)

.PHONY: demo test lint lavapipe test-tools release-check hardware-check

demo: .venv/base-installed lavapipe
	$(BIN)/edgeproof android configs/models/upscale.yaml
	$(BIN)/edgeproof dla configs/models/upscale.yaml

test: lint lavapipe test-tools
	$(BIN)/pytest -n 2 --dist worksteal --durations 10

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Offline, so it installs nothing: it takes .venv, or else a Python that has edgeproof.
hardware-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/hardware_check.py

release-check:
	.ci/check-release python3.10 python3.13

# A software Vulkan driver, on which LiteRT's GPU delegate runs with no GPU. Debian 12's is too old.
WHERE := from edgeproof_runners.host import vulkan; print(vulkan.lavapipe_folder())
lavapipe: .venv/base-installed
	@$(OPTIONAL).ci/fetch-conda "$$($(BIN)/python -c '$(WHERE)')" mesa-lavapipe libvulkan-loader

test-tools: .venv/dev-installed
	$(OPTIONAL).ci/install-packages
	$(OPTIONAL).ci/fetch-adb .tools/adb
	$(OPTIONAL).ci/fetch-conda .tools/actionlint actionlint
	$(OPTIONAL)tests/support/nvidia/install $(BIN)/python
	$(OPTIONAL)tests/support/install-runtimes $(BIN)/python
	$(OPTIONAL).ci/install-qnn .tools/qnn $(BIN)/python

.venv/base-installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q deploy runners  # pip compiles all but an editable package.
	touch $@

.venv/dev-installed: .venv/base-installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
