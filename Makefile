PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-lowest dist-check kernel-report lint install install-demo clean

demo: install-demo  ## Serve the demo with the shipped pairing
	$(BIN)/hybrid demo

test: lint  ## Lint, type-check and test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-slow: install  ## The tests that take minutes or large downloads
	$(BIN)/pytest -m slow

test-lowest:  ## The tests, with the lowest versions that pyproject.toml allows; TESTS names some
	OMP_NUM_THREADS=1 $(PYTHON) scripts/check_lowest.py $(TESTS)

dist-check:  ## Build the wheel and the sdist, and use them and the last commit as a new user would
	$(PYTHON) scripts/check_dist.py

kernel-report: install  ## Compile every kind of attention call for each GPU generation, and read the results
	$(BIN)/python -m hybrid_kernels.attention.report --all

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_kinds.py

install: .venv/.dev  ## Make .venv, with the development tools
install-demo: .venv/.demo

.venv/.demo: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py
	@touch $@

.venv/.dev: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py dev
	@touch .venv/.demo $@

clean:
	rm -rf .venv build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

include gpu.mk
