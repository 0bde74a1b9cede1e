PYTHON ?= python3
DATA ?= data
PEERS ?= peers
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: help demo bench test lint format install

help:  ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

demo: .venv/.base  ## train the main job
	$(BIN)/trainkit train +recipe=seq2seq

bench: .venv/.dev  ## compare with the peers: make bench DATA=folder PEERS=folder [SKIP=time_to_bleu]
	$(BIN)/python benchmarks/compare.py $(DATA) $(PEERS) --skip $(SKIP)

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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.base
