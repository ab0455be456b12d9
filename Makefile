VENV := .venv
# The first supported Python on the PATH; choose another with `make PYTHON=...`.
SUPPORTED := import sys; sys.exit(not (3, 12) <= sys.version_info[:2] <= (3, 15))
PYTHON ?= $(shell for p in python3 python3.15 python3.14 python3.13 python3.12; do \
	$$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
export PATH := $(abspath $(VENV))/bin:$(PATH)
PIP_INSTALL := $(VENV)/bin/python -m pip install
TORCH := $(shell grep -o 'torch>=[^"]*' pyproject.toml)
# On Linux, pip's default torch brings 4 GB of GPU libraries. Take PyTorch's CPU build instead,
# unless there is an NVIDIA GPU or pip is configured with package sources of its own.
TORCH_BACKEND ?= $(shell test $$(uname) = Linux && ! command -v nvidia-smi >/dev/null && \
	config=$$($(VENV)/bin/pip config list) && ! echo "$$config" | grep -qE 'index|find-links' && \
	echo cpu)

ifeq ($(OS),Windows_NT)
$(error Windows is unsupported; use WSL 2)
endif

.PHONY: install demo test lint

install: $(VENV)/installed

demo: $(VENV)/installed-core
	rm -rf runs/demo
	examples/demo/run.sh runs/demo

test: install
	$(VENV)/bin/pytest -n 2

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/shellcheck -x recipes/*.sh recipes/*/*.sh examples/*.sh examples/*/*.sh benchmarks/*.sh \
		.ci/*.sh

$(VENV)/installed: $(VENV)/installed-core
	@$(PIP_INSTALL) --editable '.[dev]' || \
		{ echo "The extras failed to install. eflomal needs a C compiler with OpenMP, which Apple's"; \
		  echo "lacks (brew install gcc, and set CC). make demo needs no extra."; exit 1; }
	@touch $@

# fairseq builds against torch. With build isolation, pip would install a second copy for that.
$(VENV)/installed-core: pyproject.toml setup.py | $(VENV)/bin/pip
	@test -z '$(TORCH_BACKEND)' || { $(PIP_INSTALL) uv && $(VENV)/bin/uv pip install --no-deps \
		--python $(VENV)/bin/python --torch-backend '$(TORCH_BACKEND)' '$(TORCH)' torchaudio; } || \
		echo "torch's $(TORCH_BACKEND) build could not be installed, so pip's default is used"
	@$(PIP_INSTALL) '$(TORCH)' 'setuptools>=77' cython numpy && \
		$(PIP_INSTALL) --no-build-isolation --editable . || \
		{ echo "Installation failed. It needs a package index and, to build fairseq, a C++ compiler"; \
		  echo "and Python's headers (Debian and Ubuntu: apt install g++ python3-dev)"; exit 1; }
	@touch $@

$(VENV)/bin/pip:
	@$(or $(PYTHON),false) -c '$(SUPPORTED)' || \
		{ echo "Missing: Python 3.12 to 3.15. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -m venv $(VENV) || \
		{ echo "Missing: Python's venv module (Debian and Ubuntu: apt install python3-venv)"; exit 1; }
