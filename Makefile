PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARGS ?= demo
RIVALS ?= build/rivals
OLDEST := build/oldest
SWEEP := build/sweep
DEVICES := build/devices
RUNTIMES := build/runtimes
ZERO := build/zero
BUNDLER := build/bundle/venv
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile .ci tests

FIXTURES := $(patsubst tests/fixtures/%/make.py,fixtures-%,$(wildcard tests/fixtures/*/make.py))

.PHONY: run bundle test test-oldest lint bench sweep sweep-zero defaults screenshots fixtures $(FIXTURES)

run: $(VENV)/.installed
	$(BIN)/tensorloupe $(ARGS)

test: lint
	QT_QPA_PLATFORM=offscreen $(BIN)/$(PYTEST)

test-oldest: $(OLDEST)/.installed
	QT_QPA_PLATFORM=offscreen $(OLDEST)/bin/$(PYTEST)

# An old s3fs takes an old boto3. Installed first, it spares pip trying hundreds of newer ones.
$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python .ci/oldest.py > $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip install --constraint $(OLDEST)/pins.txt s3fs 'aiobotocore[boto3]'
	$(OLDEST)/bin/pip install --constraint $(OLDEST)/pins.txt --editable '.[test]'
	touch $@

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

bench: $(VENV)/.installed-test $(RIVALS)/.installed
	RIVALS=$(RIVALS) $(BIN)/python -m benchmarks $(ONLY)

$(RIVALS)/.installed: benchmarks/rivals.txt
	$(PYTHON) -m venv $(RIVALS)
	$(RIVALS)/bin/python -m pip install --requirement $<
	touch $@

sweep: sweep-zero $(VENV)/.installed-test $(SWEEP)/.installed $(RUNTIMES)/.installed $(DEVICES)/.installed
	$(SWEEP)/bin/python -m sweep.gguf.build $(SWEEP)/llama.cpp $(SWEEP)/gguf
	TENSORLOUPE_CACHE=off $(BIN)/python -m sweep.gguf.judge $(SWEEP)/gguf
	$(BIN)/python -m sweep.gguf.table
	$(SWEEP)/bin/python -m sweep.adapters.build $(SWEEP)/adapters
	TENSORLOUPE_CACHE=off $(BIN)/python -m sweep.adapters.judge $(SWEEP)/adapters
	$(SWEEP)/bin/python -m sweep.quantizers.build $(SWEEP)/quantizers
	TENSORLOUPE_CACHE=off $(BIN)/python -m sweep.quantizers.judge $(SWEEP)/quantizers
	$(DEVICES)/bin/python -m sweep.devices.build $(SWEEP)/devices
	TENSORLOUPE_CACHE=off $(BIN)/python -m sweep.devices.judge $(SWEEP)/devices
	$(BIN)/python -m sweep.ports
	TENSORLOUPE_CACHE=off $(RUNTIMES)/bin/python -m sweep.traces $(SWEEP)/gguf

sweep-zero: $(ZERO)/.installed
	$(ZERO)/bin/python -m sweep.zero

# DeepSpeed has no wheel.
$(ZERO)/.installed: pyproject.toml tests/fixtures/deepspeed/requirements.txt
	$(PYTHON) -m venv $(ZERO)
	$(ZERO)/bin/python -m pip install --requirement $(lastword $^) --editable .
	touch $@

$(DEVICES)/.installed: sweep/devices/requirements.txt
	$(PYTHON) -m venv $(DEVICES)
	$(DEVICES)/bin/python -m pip install --requirement $<
	touch $@

# llama.cpp is compiled as it is installed.
$(RUNTIMES)/.installed: pyproject.toml
	$(PYTHON) -m venv $(RUNTIMES)
	$(RUNTIMES)/bin/python -m pip install torch==2.13.0 --editable '.[llama-cpp,transformers]'
	touch $@

defaults: $(SWEEP)/.installed
	PYTHONPATH=core $(SWEEP)/bin/python -m sweep.defaults

$(SWEEP)/.installed: sweep/requirements.txt sweep/quantizers/requirements.txt
	$(PYTHON) -m venv $(SWEEP)
	$(SWEEP)/bin/python -m pip install --requirement $<
	$(SWEEP)/bin/python -m pip install --no-deps --requirement sweep/quantizers/requirements.txt
	$(SWEEP)/bin/python -m sweep.llama_cpp $(SWEEP)/llama.cpp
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
