# `make demo`, `make test` and `make lint` each set up what they need in .venv.
PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; assert (3, 11) <= sys.version_info < (3, 15)' 2>/dev/null && echo $(name))))
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALLED_FROM = pyproject.toml constraints.txt $(wildcard provenance_plugin/capture/compiled/*.[ch])
# The tests start hundreds of Python processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-versions lint

# make demo ARGS="river --keep"
demo: $(VENV)/installed
	@$(BIN)/faust-provenance demo $(ARGS)

# make test ARGS=tests/trace
test: $(VENV)/installed-dev
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Tests on each older Faust, and on the newest Python. make test-versions ARGS="--only python3.14"
test-versions: $(VENV)/installed-dev
	$(BIN)/python -m tests.versions $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 to 3.14 is needed. Install one, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing faust-provenance into $(VENV)"
	@$(INSTALL) --editable '.[nojava]'
	@touch $@

$(VENV)/installed-dev: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing faust-provenance and its development tools into $(VENV)"
	@$(INSTALL) --no-compile --editable '.[dev]'
	@touch $@ $(VENV)/installed
