PYTHON ?= python3
VENV ?= .venv
OUT ?= data/quickstart
BIN = $(VENV)/bin

.PHONY: dataset test test-cluster test-install test-extras lint bench reference

dataset: $(VENV)/.installed
	$(BIN)/dsbuild build manifests/quickstart.toml -o "$(OUT)"
	$(BIN)/dsbuild validate "$(OUT)" --depth replay

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --ignore tests/cluster --ignore tests/install

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("dsbuild needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
