PYTHON ?= python3
VENV ?= .venv
SCAN ?= samples/simulated_head.nii.gz

.PHONY: demo test lint

demo: $(VENV)/installed
	$(VENV)/bin/cmfkit run "$(SCAN)" -o demo

test: $(VENV)/installed
	$(VENV)/bin/pytest

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements.txt --editable .
	touch $@
