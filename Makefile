# Every target sets up what it needs in $(VENV). Pick an interpreter with `make PYTHON=...`.
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint docs wheel-check git-check floors bench

demo: $(VENV)/.base
	$(BIN)/pmbandit demo

test: $(VENV)/.dev
	$(PYTEST)

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

wheel-check: $(VENV)/.dev
	scripts/check-install.sh $(BIN)/python wheel

git-check: | $(BIN)/python
	scripts/check-install.sh $(BIN)/python git

floors: | $(BIN)/python
	scripts/check-install.sh $(BIN)/python floors

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	python="$$(PYTHON='$(PYTHON)' scripts/find-python.sh)" && "$$python" -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# particles pins NumPy 1, which PyMC 6 rules out; the part that is timed runs on NumPy 2.
$(VENV)/.bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m pip install --quiet --no-deps particles
	touch $@
