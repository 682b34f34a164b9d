PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/python -m pip
DEMO := --home .flywheel-demo --config examples/demo.toml

.PHONY: demo test pytest quick lint install

install: .venv/installed

# pip, and not uv, unless PIP says so: it knows the user's indexes, and takes a CPU build of torch where one is offered.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet --constraint constraints.txt --editable '.[train,quantize,cluster,dev]'
	touch $@

demo: install
	$(BIN)/flywheel run --iterations 2 $(DEMO)
	@echo "The Prefect UI is still up. Its address and login: $(BIN)/flywheel status --home .flywheel-demo"
	@echo "End it with: $(BIN)/flywheel stop --home .flywheel-demo"

test: lint pytest

pytest: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

quick: install
	$(BIN)/pytest --numprocesses 2 -m 'not slow and not docker'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
