PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Two processes of one thread each, in which glibc keeps the memory that they free.
PYTEST := OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=1073741824 \
	$(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-quick test-slow lint kernels

demo: .venv/.installed
	$(BIN)/tercet demo

test: .venv/.installed-dev
	$(MAKE) --jobs 2 lint kernels
	$(PYTEST) -m 'not slow'

test-quick: .venv/.installed-dev
	$(PYTEST) -m 'quick and not slow'

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Numba keeps what it compiles, so the tests' processes need not each do that.
kernels: .venv/.installed-dev
	$(BIN)/python tests/compile_kernels.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[faces,serve]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch $@ .venv/.installed
