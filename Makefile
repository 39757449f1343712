PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Tests and benchmarks start many processes, and each would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu test-install test-lowest lint bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	touch $@

demo: $(VENV)/.core
	$(BIN)/python -m gpudds demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)
	GPUDDS_BACKEND=dask $(BIN)/python -m pytest -m backends
	GPUDDS_BACKEND=mpi UCX_TLS=self,sm $(BIN)/mpiexec -n 3 -localhost 127.0.0.1 $(BIN)/python -m pytest -m backends

test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -m install

# The tests again, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(VENV)/.dev
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --no-deps pyproject.toml \
		$(addprefix --extra ,dask formula io mpi plot stream) --output-file $(VENV)/lowest.txt
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --constraints $(VENV)/lowest.txt --editable ".[dev]"
	touch .venv-lowest/.dev
	$(MAKE) test VENV=.venv-lowest

# Uses the machine's own Python and installs nothing. The first line says why, if no GPU is usable.
test-gpu: export GPUDDS_DEVICE := cuda
test-gpu: export PYTHONPATH := $(CURDIR):$(CURDIR)/kernels$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	$(PYTHON) -c "import sys, gpudds; sys.tracebacklimit = 0; print(gpudds.use_backend('threads'))"
	$(PYTHON) -m pytest
	$(PYTHON) -m pytest benchmarks/test_gpu.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers get the BLAS kernels that suit the processor, whatever the environment pins.
bench: $(VENV)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m pytest benchmarks $(ARGS)
