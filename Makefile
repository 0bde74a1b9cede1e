PYTHON ?= $(if $(shell command -v python3.15),python3.15,python3)
DATA ?= data
PEERS ?= peers
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable

# Without bytecode, each process that a test starts would compile torch from its source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo bench gpu test lint format install versions

help:  ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-9s %s\n", $$1, $$2 }' Makefile

demo: .venv/.base  ## train the main job
	$(BIN)/trainkit train +recipe=seq2seq

bench: .venv/.dev  ## compare with the peers: make bench DATA=folder PEERS=folder [SKIP=time_to_bleu]
	$(BIN)/python benchmarks compare $(DATA) $(PEERS) --skip $(SKIP)

gpu: .venv/.dev  ## test a GPU, and time it beside the Hugging Face Trainer
	$(BIN)/python benchmarks gpu

test: .venv/.dev  ## run the tests
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

lint: .venv/.dev  ## check style, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev  ## format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

install: .venv/.dev  ## put trainkit, its extras and the development tools in .venv

versions: $(BIN)/uv  ## put the latest release of every library in constraints.txt
	$(BIN)/uv pip compile pyproject.toml --quiet --python $(BIN)/python --extra dev --universal --upgrade \
		--no-annotate --custom-compile-command 'make versions' --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "trainkit needs Python 3.15, not %d.%d. Set PYTHON to one." % sys.version_info[:2])'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet uv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.base
