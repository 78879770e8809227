# The first of micromamba, mamba and conda that is installed. `make env CONDA=` uses venv and pip instead.
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))))
PYTHON ?= python3
BIN := .venv/bin

.PHONY: env demo lab docs test test-all lint notebooks scorecard

env: .venv/.ready

# Neither installer can build on what the other, or a failed set-up, left. It is moved, since it may be the user's own.
SET_ASIDE = if test -n "$$(ls -A .venv 2> /dev/null)"; then \
	old=$$(mktemp -d .venv-old.XXXXXX) && echo '*' > $$old/.gitignore && mv .venv $$old/venv && \
	echo "The .venv that was here cannot be used, and is now in $$old, which you may delete."; fi
SUPPORTED = -c 'import sys; sys.exit(not (3, 11, 4) <= sys.version_info < (3, 14))'
HAS_PIP = $(BIN)/python -c 'import pip' 2> /dev/null

.venv/.ready: environment.yml pyproject.toml
ifeq ($(CONDA),)
	@$(HAS_PIP) && $(BIN)/python $(SUPPORTED) || { \
		$(PYTHON) $(SUPPORTED) || { echo "This needs Python 3.11.4 to 3.13. Name one, as in: make env PYTHON=python3.13" >&2; exit 1; }; \
		$(SET_ASIDE) && $(PYTHON) -m venv .venv; }
	$(BIN)/python -m pip install --quiet --editable ".[all,dev]"
else
	@test -d .venv/conda-meta && $(HAS_PIP) || $(SET_ASIDE)
	if test -d .venv/conda-meta; then $(CONDA) env update --quiet --prefix ./.venv --file environment.yml $(if $(findstring mamba,$(CONDA)),--yes); \
	else $(CONDA) env create --quiet --yes --prefix ./.venv --file environment.yml; fi
	$(BIN)/python -m pip install --quiet --no-deps --editable .
endif
	touch $@

demo: env
	$(BIN)/conceptbook run 04

# It serves the whole project, so that the notebooks' links to ../docs work. Its one setting renders those pages.
lab: env
	JUPYTER_CONFIG_PATH=$(CURDIR)/tools/jupyter $(BIN)/jupyter lab --FileContentsManager.preferred_dir=notebooks

# The manual as a site, in build/site. It runs no notebook, and any warning fails it.
docs: env
	$(BIN)/python -m tools.site

export THP_MEM_ALLOC_ENABLE ?= 1

# nbval starts the kernel's `python` from PATH.
test test-all notebooks lab: export PATH := $(CURDIR)/$(BIN):$(PATH)

# One worker a core, with one thread each. A worker takes whole files, so a notebook's cells stay together and in order.
# Each needs up to 4 GB, so there are at most four. `make test WORKERS=1` uses one.
WORKERS ?= auto
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
	--durations 25 --nbval-lax --nbval-current-env

test: env
	$(PYTEST) -m "not slow" tests notebooks

test-all: env
	$(PYTEST) tests notebooks

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Refresh the committed outputs, which come from the demo preset.
notebooks: env
	TQDM_DISABLE=1 HF_HUB_DISABLE_PROGRESS_BARS=1 $(BIN)/jupyter nbconvert --execute --inplace \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False $(or $(ONLY),notebooks/*.ipynb)
	$(BIN)/python -m tools.previews $(or $(ONLY),notebooks/*.ipynb)

# Refresh the manual's scorecard. It prints the table that the README repeats.
scorecard: env
	$(BIN)/conceptbook report
	cp report/scorecard.md report/scorecard.csv report/scorecard.png report/rules.md docs/
