# Each target but gpu-report sets up .venv first. PYTHON picks the interpreter, which must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench-quick bench-check bench-peers gpu-report

demo: .venv/installed
	$(BIN)/python examples/train_digits.py

test: .venv/installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

test-slow: .venv/installed
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Judges no time: it shows that the suite loads, and that each kind of benchmark runs.
bench-quick: .venv/installed
	$(BIN)/asv check --environment existing
	$(BIN)/plugrad bench run --rounds 1 --out .asv/quick --bench 'Tanh.*large' \
		--bench '^cpu\.(overhead|startup|transfer|mlp)' --bench 'chain.*eager'

# The work tree against BASE. OP and DEVICE narrow it, each to a list of names; FULL=1 widens it.
BASE ?= HEAD
LIMIT ?= 1.2
bench-check: .venv/installed
	$(BIN)/plugrad bench check --base '$(BASE)' --fail-above $(LIMIT) $(if $(FULL),--full) \
		$(addprefix --op ,$(OP)) $(addprefix --device ,$(DEVICE))

# PEERS is a Python that has plugrad, torch and jax.
PEERS ?= $(BIN)/python
bench-peers: .venv/installed
	$(PEERS) benchmarks/peers.py

# For a machine with a GPU, and perhaps no network, so it installs nothing. It takes .venv's Python
# if there is one and PYTHON is not given. DEVICE, OP and BLOCK narrow it. OUT names the file.
REPORTER := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON))
gpu-report:
	$(REPORTER) benchmarks/gpu_report.py $(addprefix --device ,$(DEVICE)) $(if $(OUT),--out '$(OUT)') \
		$(addprefix --op ,$(OP)) $(addprefix --block ,$(BLOCK)) $(addprefix --jobs ,$(JOBS)) \
		$(addprefix --seconds ,$(LIMIT_SECONDS))

.venv/installed: pyproject.toml plugins/plugrad-refdevice/plugrad_refdevice.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "plugrad needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@
