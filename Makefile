# Without PYTHON, the targets build and use .venv, with the CuPy wheel that fits the driver.
# PYTHON=python3 uses an environment that already exists.

export PYTHONPATH := $(CURDIR)/lib$(if $(PYTHONPATH),:$(PYTHONPATH))

ifndef PYTHON
PYTHON := .venv/bin/python
CUDA := $(shell python3 lib/gonogo/gpu/driver.py)
TO_RUN := .venv/installed-$(or $(CUDA),cpu) .venv/rivals
TO_TEST := .venv/installed-test-rivals-$(or $(CUDA),nvrtc)
endif

# Each worker holds a CUDA context and its arrays, so there are at most eight. An environment that is
# given by PYTHON may lack pytest-xdist.
PYTEST = $(PYTHON) -m pytest $(shell $(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses 8 --dist loadgroup)

.DEFAULT_GOAL := help
.PHONY: help report test test-quick test-end-to-end test-cluster lab doctor record

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-16s %s\n", $$1, $$2}'
	@echo 'STUDY="fft memory" picks studies, ARGS="--quick" passes flags on, PYTHON=python3 skips .venv.'

report: $(TO_RUN) ## Measure the studies into a new folder under results/
	$(PYTHON) -m gonogo report $(STUDY) $(ARGS)

test: $(TO_TEST) ## Lint, check types, compile every kernel, and run the tests and every notebook
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTEST) -m "not end_to_end and not cluster" $(ARGS)

test-quick: $(TO_TEST) ## Run the tests that take under a minute in all
	$(PYTEST) -m "not slow and not end_to_end and not cluster" -q $(ARGS)

test-end-to-end: $(TO_TEST) ## Run whole commands and studies, pages in a browser, and the manual's examples
	$(PYTEST) -m "end_to_end and not cluster" $(ARGS)

test-cluster: $(TO_TEST) ## Run reports on a Dask cluster on loopback
	$(PYTHON) -m pytest -m cluster $(ARGS)

lab: $(TO_RUN) ## Open the notebooks in JupyterLab
	$(PYTHON) -m jupyterlab --LabApp.default_url=/lab/tree/notebooks $(ARGS)

doctor: $(TO_RUN) ## List what is installed, and how to mend what is missing
	$(PYTHON) -m gonogo doctor

record: $(TO_TEST) ## Run the GPU tests, then measure afresh into results/h100
	$(PYTEST) -m gpu --require-gpu -q
	$(PYTHON) -m gonogo report $(STUDY) --out results/h100 --full --fresh --require gpu $(ARGS)
	$(PYTHON) tools/figures.py

.venv/bin/pip:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gonogo needs Python 3.11 or later as python3.")'
	python3 -m venv .venv

# The stamp's name lists the extras, so a new driver or a changed pyproject.toml installs again.
COMMA := ,
extras = $(subst -,$(COMMA),$(filter-out cpu,$(1)))
.venv/installed-%: pyproject.toml | .venv/bin/pip
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(if $(call extras,$*),[$(call extras,$*)])'
	@touch $@

# Where they have no wheels the studies still run, and each verdict says that it lacks them.
.venv/rivals: pyproject.toml | .venv/bin/pip
	-.venv/bin/python -m pip install --quiet --disable-pip-version-check --only-binary mkl,pyfftw --editable '.[rivals]'
	@touch $@
