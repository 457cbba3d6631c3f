ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
# The tested versions have no wheels for Python 3.15 and later, so there pip chooses.
TESTED = $(shell $(BIN)/python -c "import sys; print('-c constraints.txt' if sys.version_info < (3, 15) else '')")
INSTALL = $(BIN)/python -m pip install $(TESTED)

.PHONY: demo test lint constraints

demo: .venv/installed
	$(BIN)/unetkit demo

# Several workers with one thread each finish sooner than one worker with all threads.
# A file stays on one worker, so its fixtures are built once and its tests run in their order.
test: export OMP_NUM_THREADS = 1
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Brings constraints.txt in line with pyproject.toml, and keeps the versions that it already names.
# `make constraints UPGRADE=--upgrade` takes the newest releases. Run the tests before you commit the file.
constraints: | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 $(UPGRADE) --quiet \
		--no-annotate --custom-compile-command 'make constraints' --output-file constraints.txt

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) -e '.[dev]'
	touch $@ .venv/installed
