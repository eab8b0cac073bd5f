PYTHON ?= python3
BIN := .venv/bin
# Another build of torch may be asked for, such as `make run TORCH=torch==2.14.0`.
TORCH ?= torch==2.13.0

.PHONY: run install lint test test-full bench tiny-diffusion

run: install
	$(BIN)/antiphon serve $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install '$(TORCH)' --editable '.[engine,diffusion]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	$(BIN)/pytest -m 'not slow'

test-full: lint tiny-diffusion
	$(BIN)/pytest

tiny-diffusion: .cache/tiny-diffusion/model_index.json

.cache/tiny-diffusion/model_index.json: $(wildcard tools/tiny_diffusion/*.py) | .venv/installed
	$(BIN)/python -m tools.tiny_diffusion $(@D)

bench: .venv/installed-dev
	$(BIN)/antiphon bench --baseline $(ARGS)
