PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The matrices are small, so more BLAS threads only add CPU time and change the last digit.
export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test test-integration lint kafka bench study chapter chaos soak dashboards pins

demo: .venv/.base
	$(BIN)/olos demo $(ARGS)

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 estimators consumer tests --ignore tests/integration $(ARGS)

test-integration: .venv/.test .venv/.integration
	$(BIN)/pytest tests/integration $(ARGS)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/.base
	$(BIN)/python -m tests.support.kafka $(ARGS)

bench: .venv/.test .venv/.bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

study: .venv/.bench
	$(BIN)/python -m benchmarks.study $(ARGS)

chapter: .venv/.bench
	$(BIN)/python -m benchmarks.chapter $(ARGS)

chaos soak: .venv/.test
	$(BIN)/python -m benchmarks.$@ $(ARGS)

dashboards: .venv/.integration
	$(BIN)/python -m deploy.grafana.generate

pins: .venv/.base
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --no-header --no-annotate --all-extras pyproject.toml \
		--group test --group lint --group integration --group bench --output-file constraints.txt

.venv/.base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("olos needs Python 3.15+; set PYTHON")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/.test .venv/.lint .venv/.integration .venv/.bench: .venv/.%: .venv/.base
	$(INSTALL) --group $* --editable '.[avro]'
	@touch $@
