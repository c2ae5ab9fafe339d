PYTHON ?= python3
BIN := .venv/bin
KERNEL := $(wildcard goldrun/tensors/kernel/*.[ch])

# The tools for the tests are compiled as they are imported, which must then happen only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo tools toolchains test faults lint bench

demo: .venv/installed
	$(BIN)/goldrun demo

tools: .venv/installed-dev .venv/msaccucmp/installed .venv/xprof/installed .venv/papi/installed

toolchains: .venv/installed-toolchains .venv/sdks/installed

test: tools
	GOLDRUN_SLOW=$(SLOW) $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

faults: tools
	GOLDRUN_ALL_FAULTS=1 GOLDRUN_SLOW=1 $(BIN)/pytest -n 2 --dist worksteal tests/faults tests/steps/test_faults.py tests/test_foreign_files.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: toolchains .venv/msaccucmp/installed .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit("goldrun needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py constraints.txt $(KERNEL) | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml setup.py constraints.txt $(KERNEL) | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed

# Without these, the tests of PyTorch and of the vendors' toolchains skip. PyTorch comes first and through pip, which
# may have been told of a build for the CPU; uv would fetch several GB of CUDA.
.venv/installed-toolchains: constraints.txt .venv/installed-dev
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt torch
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[torch,executorch,litert,ncnn,qnn]'
	PIP_COMPILE=0 $(BIN)/python -m tests.runtimes.toolchains
	touch $@

# Huawei's own tool, for the tests and benchmarks to compare with. Its other dependencies serve other commands.
.venv/msaccucmp/installed: constraints.txt | $(BIN)/pip
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet --no-deps --constraint constraints.txt \
		mindstudio-probe numpy protobuf psutil
	touch $@

# XProf, for its schema alone.
.venv/xprof/installed: constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --upgrade --constraint constraints.txt --target $(@D) xprof
	touch $@

# Debian's PAPI counts nothing on a CPU that it does not know. Without micromamba, the tests of PAPI skip.
.venv/papi/installed: | $(BIN)/pip
	if command -v micromamba; then micromamba create --quiet -y -p $(abspath $(@D)) -c conda-forge papi=7.2 && touch $@; fi

# ONNX Runtime's wheels have its library, and conda-forge has its headers. Without them, the C runner's tests skip.
.venv/sdks/installed: .venv/installed-toolchains
	rm -rf $(@D)
	if command -v micromamba; then $(BIN)/python -m tests.runtimes.sdks && touch $@; fi

.venv/installed-bench: constraints.txt .venv/installed-dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@
