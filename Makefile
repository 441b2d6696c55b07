PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
LABEL_ENV ?= .venv-label
SCAN ?= samples/simulated_head.nii.gz

.PHONY: demo test lint test-package label-env test-label

demo: $(VENV)/installed
	$(VENV)/bin/cmfkit run "$(SCAN)" -o demo

test: $(VENV)/installed
	OMP_NUM_THREADS=1 THP_MEM_ALLOC_ENABLE=1 $(VENV)/bin/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

test-package: $(VENV)/installed
	$(VENV)/bin/pytest tests/installs/test_package.py

label-env: $(LABEL_ENV)/installed

test-label: label-env
	$(LABEL_ENV)/bin/python -m pytest tests/installs/test_label_server.py

$(LABEL_ENV)/installed: requirements-label.txt
	$(PYTHON) -m venv $(LABEL_ENV)
	$(LABEL_ENV)/bin/pip install --quiet -r requirements-label.txt pytest
	$(LABEL_ENV)/bin/pip install --quiet --no-deps monailabel==0.8.5 pydicom-seg dcmqi --editable .
	touch $@

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements.txt --editable .
	touch $@
