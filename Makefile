PYTHON ?= python3
DATA ?= ../shared/data
RIGS ?= .venv/rigs
CASES ?= sample
BIN := .venv/bin

.PHONY: demo test test-all lint docs gallery peers benchmark benchmark-pretrained benchmark-spiking hub zoo gpu platforms
.SECONDARY:

demo: .venv/core.installed
	$(BIN)/nndsl demo

# Many tests start Python afresh. With PYTHONDONTWRITEBYTECODE set, each would compile the package again.
test: .venv/test.installed
	$(BIN)/python -m compileall -q nndsl
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal --cases $(CASES)

test-all:
	$(MAKE) test CASES=all

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

gallery: .venv/core.installed
	$(BIN)/python docs/make_gallery.py

# Once PyTorch is installed, `make test` also runs the tests that compare with it.
peers: .venv/peers.installed
	$(BIN)/python -c "import torch"

benchmark: .venv/benchmark.installed
	$(BIN)/pip uninstall -q -y openvino-telemetry
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(OPTIONS)

benchmark-pretrained: .venv/benchmark-pretrained.installed
	$(BIN)/pip uninstall -q -y openvino-telemetry
	$(BIN)/python -m benchmarks.pretrained --data $(DATA) $(OPTIONS)

benchmark-spiking: .venv/core.installed .venv/spiking-peers/installed
	$(BIN)/python -m benchmarks.spiking $(OPTIONS) --peers .venv/spiking-peers/bin/python

# Brian2 2.9 needs an older NumPy than .venv has. It also calls g++ and make.
.venv/spiking-peers/installed: | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q brian2==2.9.0 'numpy<2.3' 'reservoirpy>=0.4,<0.5'
	touch $@

hub: .venv/hub.installed .venv/sklearn.installed .venv/hub-peers/installed
	$(BIN)/python -m benchmarks.hub .venv/hub-peers/bin/python $(OPTIONS)

# The models' own libraries. transformers needs an older `tokenizers` than nndsl does, so they cannot share .venv.
.venv/hub-peers/installed: | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q torch==2.14.1 torchvision==0.29.1 'transformers>=5.27,<6' sentence-transformers timm
	touch $@

gpu: .venv/test.installed .venv/peers.installed .venv/cublas.installed
	$(BIN)/pytest -q -n 4 --cuda gpu --cases all -k "cuda or gpu"
	$(BIN)/python -m benchmarks.gpu $(OPTIONS)

# Wine's Python cannot start on every kind of standard stream, so it gets pipes.
platforms: SHELL := bash -o pipefail
platforms: .venv/platforms.installed .venv/test.installed
	PATH="$(abspath $(BIN)):$$PATH" tests/platforms/arm.sh $(RIGS)/arm
	PATH="$(abspath $(BIN)):$$PATH" tests/platforms/windows.sh $(RIGS)/windows
	$(RIGS)/arm/python -m pytest -q @tests/platforms/kernels.txt
	: | $(RIGS)/windows/python -m pytest -q @tests/platforms/kernels.txt @tests/platforms/files.txt 2>&1 | cat
	RIGS=$(RIGS) $(BIN)/pytest -q -s tests/platforms/cross_libraries.py

zoo: .venv/zoo.installed
	$(BIN)/python -m benchmarks.zoo --data $(DATA)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "nndsl needs Python 3.10 or newer: make PYTHON=python3.10")'
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
