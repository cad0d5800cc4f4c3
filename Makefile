PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
EXTRAS := cluster,jax,torch

.PHONY: run test test-lowest lint
run: $(VENV)/installed
	$(BIN)/pgdl score --measure geometric-mean-noise-stability

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed

# Our own dependencies at their lower bounds; theirs, and the test tools, at the newest versions that fit.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/python -m uv pip compile --quiet pyproject.toml --extra $(EXTRAS) --resolution lowest-direct \
		--output-file $(LOWEST)/versions.txt
	$(LOWEST)/bin/python -m uv pip install --quiet --editable '.[$(EXTRAS),test]' --constraints $(LOWEST)/versions.txt
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
