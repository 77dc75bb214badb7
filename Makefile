PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint bench broker clean

demo: .venv/.product  ## Run the whole product on generated shop traffic
	$(BIN)/streamclust demo

test: lint  ## Lint, type-check and test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench  ## Run the benchmarks beside their peers; ONLY="replay graph" picks some
	$(BIN)/python -m benchmarks $(ONLY)

broker: .venv/.dev  ## Start Apache Kafka on 127.0.0.1:9092; needs Java 17 and Maven
	$(BIN)/python -m tests.consumers.kafka.broker

clean:
	rm -rf .venv .cache out dist

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$*]'
	touch $@
