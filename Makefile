# Each target sets up what it needs, in $(VENV).
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-all notebooks lint wheel-test benchmark

demo: $(VENV)/.slopewise
	$(BIN)/slopewise demo

test: $(VENV)/.group-test
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/.group-test
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-all: test test-slow

# Runs the course, and saves it with its figures.
notebooks: $(VENV)/.group-test
	TQDM_DISABLE=1 $(BIN)/jupyter-execute --inplace notebooks/*.ipynb

# mypy does not follow the mapping of models/ and inference/ into the package, so it reads the wheel.
lint: $(VENV)/.group-lint $(VENV)/wheel
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VENV)/wheel && ../bin/mypy --config-file "$(CURDIR)/pyproject.toml" -p slopewise

wheel-test: $(VENV)/wheel
	cd $(VENV)/wheel && ../bin/python -m slopewise demo

# PyMC needs Numba, which lags NumPy's latest release, so the peers get an environment of their own.
benchmark:
	$(MAKE) VENV=$(VENV)-benchmark $(VENV)-benchmark/.group-benchmark
	$(VENV)-benchmark/bin/python benchmarks/speed.py

$(VENV)/.slopewise: pyproject.toml .python-version
	@$(PYTHON) -c '' 2>/dev/null || { \
		echo "slopewise needs Python $$(cat .python-version), and $(PYTHON) was not found." >&2; \
		echo "Install it, or give its path: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.group-%: $(VENV)/.slopewise
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

.PHONY: $(VENV)/wheel
$(VENV)/wheel: $(VENV)/.slopewise
	rm -rf $@ build
	$(BIN)/python -m pip install --quiet --no-deps --target $@ .
	rm -rf build
