PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt $(PIP_ARGS)
PYTEST := $(BIN)/pytest --numprocesses 6 --dist loadgroup
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo install test test-unit test-extra test-all test-tools test-caches lint schemas chaos bench bench-policies bench-verdicts soak

demo: install ## The whole loop on local servers. Pass options with ARGS="my.csv --policy ucb".
	$(BIN)/adbandit demo $(ARGS)

install: .venv/installed
	@scripts/install-tools servers

test: install .venv/installed-test ## The tests that need no program besides the demo's.
	$(PYTEST) -m "not extra" $(ARGS)

test-unit: .venv/installed-test ## Those that need no server, and no long simulation.
	$(BIN)/pytest --numprocesses auto -m "not (extra or simulation)" tests/unit $(ARGS)

test-extra: test-tools ## The rest: other Redis versions, Chromium, promtool, Compose and the course file.
	$(PYTEST) -m extra $(ARGS)

test-all: test-tools ## Both, in one run.
	$(PYTEST) $(ARGS)

# What the six processes of a first run would each compile, or wait for.
test-caches: install .venv/installed-test
	$(BIN)/python -c 'from adbandit.services.jars import java_command; java_command()'
	$(BIN)/python -c 'import tests.support.preload'
	$(BIN)/pytest --collect-only -qq

test-tools: install .venv/installed-test
	@scripts/install-tools extras

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/installed ## Rewrite docs/schemas from the models.
	$(BIN)/python -m schemas.documents

chaos: install .venv/installed-test ## A million impressions under a hundred random faults. ARGS="--seed 7"
	$(BIN)/python -m tests.faults.chaos $(ARGS)

bench: install .venv/installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

soak: install .venv/installed-bench
	$(BIN)/python -m benchmarks.speed soak $(ARGS)

bench-policies: .venv/installed
	$(BIN)/python -m benchmarks.policies $(ARGS)

bench-verdicts: .venv/installed
	$(BIN)/python -m benchmarks.verdicts $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "adbandit needs Python 3.11 or later: run make PYTHON=python3.12")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || { echo "Run this, then try again: sudo apt install python3-venv"; exit 1; }
	$(PIP) --editable '.[plots]'
	@touch $@

.venv/installed-test: .venv/installed
	$(PIP) --editable '.[test]'
	@touch $@

# The contenders pin other versions of shared libraries, so they get an environment of their own.
.venv/installed-bench: .venv/installed-test benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt
	@touch $@
