PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quickstart test test-accelerator lint

quickstart: $(VENV)/installed
	$(BIN)/humor-jax train quickstart
	$(BIN)/humor-jax score runs/quickstart "Senate passes <budget/> bill" nap tax

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal --durations 25

# In the environment at hand, which has the JAX for this machine's devices. Nothing is installed.
test-accelerator:
	PYTHONPATH="$(CURDIR)$(PYTHONPATH:%=:%)" $(PYTHON) -m pytest --accelerator --durations 5 tests/accelerator

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@
