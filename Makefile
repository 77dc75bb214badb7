PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-all test-lowest kernels lint bench broker clean

demo: .venv/.product  ## Run the whole product on generated shop traffic
	$(BIN)/streamclust demo

# Tests often wait for a broker or a browser, so four workers suit two cores. The threads of a
# numerical library would only spin while they wait for one.
test: SELECT := -m 'not repeat'
test test-all: .venv/.dev  ## Lint, type-check and test; test-all adds more clients and seeds
	$(MAKE) --jobs 2 kernels lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(SELECT)

# Otherwise each of the tests' processes would compile the same code, many at the same time.
kernels: .venv/.dev
	$(BIN)/python -m compileall -q streamclust consumers
	$(BIN)/python -m streamclust.daemon.warmup

# Kernels from another version of numba are of no use to other runs, so they are kept apart.
test-lowest: $(LOWEST)/.test  ## Test without a broker, on the oldest versions that are allowed
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest -m 'not broker' $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench  ## Run the benchmarks beside their peers; ONLY="replay graph" picks some
	$(BIN)/python -m benchmarks $(ONLY)

broker: .venv/.dev  ## Start Apache Kafka on 127.0.0.1:9092; needs Java 25 and Maven
	$(BIN)/python -m tests.consumers.kafka.broker

clean:
	rm -rf .venv $(LOWEST) .cache out dist

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "needs Python 3.14 or later")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$*]'
	touch $@

# Each `name>=version` in pyproject.toml becomes the constraint `name==version`.
$(LOWEST)/.test: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE 's/^[^#]*"([a-z0-9.-]+)[^"]*>=([0-9.]+).*/\1==\2/p' $< > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt --editable '.[test]'
	touch $@
