PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARGS ?= demo
RIVALS ?= build/rivals
BUNDLER := build/bundle/venv

FIXTURES := $(patsubst tests/fixtures/%/make.py,fixtures-%,$(wildcard tests/fixtures/*/make.py))

.PHONY: run bundle test lint bench screenshots fixtures $(FIXTURES)

run: $(VENV)/.installed
	$(BIN)/tensorloupe $(ARGS)

test: lint
	QT_QPA_PLATFORM=offscreen $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-test $(RIVALS)/.installed
	RIVALS=$(RIVALS) $(BIN)/python -m benchmarks $(ONLY)

$(RIVALS)/.installed: benchmarks/rivals.txt
	$(PYTHON) -m venv $(RIVALS)
	$(RIVALS)/bin/python -m pip install --requirement $<
	touch $@

bundle: $(BUNDLER)/.installed
	$(BUNDLER)/bin/pip install --no-deps --force-reinstall .
	$(BUNDLER)/bin/pyinstaller --noconfirm --workpath build/bundle/work packaging/tensorloupe.spec
	$(BUNDLER)/bin/python packaging/smoke.py dist/tensorloupe

$(BUNDLER)/.installed: pyproject.toml packaging/requirements.txt
	$(PYTHON) -m venv --clear $(BUNDLER)
	$(BUNDLER)/bin/pip install --requirement packaging/requirements.txt '.[cluster,orbax,remote]'
	touch $@

screenshots: $(VENV)/.installed-test
	$(BIN)/python -m docs.screenshots

# The writers are large and their versions clash, so each has an environment of its own.
fixtures: $(FIXTURES)

$(FIXTURES): fixtures-%:
	$(PYTHON) -m venv build/fixtures/$*
	build/fixtures/$*/bin/python -m pip install --requirement tests/fixtures/$*/requirements.txt
	build/fixtures/$*/bin/python tests/fixtures/$*/make.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[test]'
	touch $@ $(VENV)/.installed
