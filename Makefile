# Every target sets up what it needs. Python 3.11 or later is the only prerequisite.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint docs bench clean

demo: $(VENV)/.demo
	$(BIN)/panelproof demo

test: $(VENV)/.test
	$(BIN)/panelproof setup --all
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

# It leaves out bayes, since sampling a posterior would take most of the time.
quick: $(VENV)/.test
	$(BIN)/panelproof setup --all
	$(BIN)/pytest @tests/quick.txt

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy pkg
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/python docs/build.py

# One at a time, since each wants the machine to itself. Choose some with BENCH="linear bootstrap".
BENCH ?= shapes linear feglm classic did margins bootstrap transfer glm bayes compare deep reading
# The peers get an environment of their own, since Bambi needs an older matplotlib.
bench:
	$(MAKE) VENV=$(VENV)-bench $(VENV)-bench/.bench
	@set -e; for name in $(BENCH); do $(VENV)-bench/bin/python benchmarks/bench_$$name.py; done

clean:
	rm -rf $(VENV) $(VENV)-bench build dist site

$(VENV)/.pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Set PYTHON to Python 3.11 or later.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.pip
	$(BIN)/python -m pip install --editable .
	touch $@

# In ABI mode, rpy2 builds on a machine without R.
$(VENV)/.%: pyproject.toml $(VENV)/.pip
	RPY2_CFFI_MODE=ABI $(BIN)/python -m pip install --editable '.[all,own-r]' --group $*
	touch $@
