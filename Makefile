# `make demo`, `make test` and `make lint` each set up what they need in .venv.
PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; assert (3, 11) <= sys.version_info < (3, 15)' 2>/dev/null && echo $(name))))
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALLED_FROM = pyproject.toml constraints.txt $(wildcard provenance_plugin/capture/compiled/*.[ch])
# The tests start hundreds of Python processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-versions lint wheels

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

# A release's wheels for Linux, each with its compiled hooks. make wheels PYTHONS="python3.12 ..."
PYTHONS ?= python3.11 python3.12 python3.13 python3.14
BUILD ?= build
DIST ?= dist
TOOLS = $(abspath $(BUILD))/tools/bin
wheels: export REQUIRE_COMPILED_HOOKS = 1
# Python's own link command would leave its folder in the wheel, as a place to look for libraries.
wheels: export LDSHARED = $(CC) -shared
wheels: $(BUILD)/tools/installed
	rm -rf $(BUILD)/wheels
	for python in $(PYTHONS); do \
		path=$$(command -v $$python) || { echo "There is no $$python. Install it, or name the Pythons: make wheels PYTHONS=..." >&2; exit 1; }; \
		$(TOOLS)/pip --python $$path wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(BUILD)/wheels . || exit; \
	done
	PATH="$(TOOLS):$$PATH" auditwheel repair --strip --only-plat --plat manylinux_2_17_$$(uname -m) --wheel-dir $(DIST) $(BUILD)/wheels/*.whl

$(BUILD)/tools/installed: Makefile
	@$(PYTHON) -m venv $(BUILD)/tools
	@$(TOOLS)/pip install --quiet --disable-pip-version-check --no-compile auditwheel==6.8.2 patchelf==0.19.3.0
	@touch $@

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 to 3.14 is needed. Install one, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing faust-provenance into $(VENV)"
	@$(INSTALL) --editable '.[nojava]'
	@touch $@

# An older pip cannot install into the newest Python's environment.
$(VENV)/installed-dev: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing faust-provenance and its development tools into $(VENV)"
	@$(INSTALL) --no-compile --editable '.[dev]' 'pip>=23.2'
	@touch $@ $(VENV)/installed
