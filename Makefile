# Each target sets up .venv first. PYTHON picks the interpreter, which must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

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

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "plugrad needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@
