PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The settings of `make papers`, which docs/papers.md describes.
GRIDS ?= $(sort $(wildcard experiments/grids/*.yaml))
OUT ?= runs/papers
OPTIONS ?=
PLAN_OPTIONS ?=
SWEEP_OPTIONS ?= --keep selected

.PHONY: quickstart test test-all test-accelerator lint papers papers-fetch papers-plan papers-sweep

quickstart: $(VENV)/installed
	$(BIN)/humor-jax train quickstart
	$(BIN)/humor-jax score runs/quickstart "Senate passes <budget/> bill" nap tax

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal --durations 25 -m "not slow"

test-all: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal --durations 25

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

# The targets below install nothing. They use the Python at hand, because that has the JAX for this
# machine's accelerators, and .venv has only the one for CPUs.

test-accelerator:
	PYTHONPATH="$(CURDIR)$(PYTHONPATH:%=:%)" $(PYTHON) -m pytest --accelerator --durations 5 tests/accelerator

papers:
	$(MAKE) papers-fetch
	$(MAKE) papers-plan
	$(MAKE) papers-sweep

papers-fetch:
	$(PYTHON) -m humor_jax fetch $(GRIDS) $(OPTIONS)

papers-plan:
	$(PYTHON) -m humor_jax plan $(GRIDS) $(OPTIONS) $(PLAN_OPTIONS)

papers-sweep:
	$(PYTHON) -m humor_jax sweep $(GRIDS) --out $(OUT) $(OPTIONS) $(SWEEP_OPTIONS)
	$(PYTHON) -m experiments.accuracy.record_sweep $(OUT) $(basename $(notdir $(GRIDS))) --note="$(OPTIONS)"
	$(PYTHON) -m experiments.pages paper-tables
