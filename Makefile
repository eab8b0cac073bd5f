PYTHON ?= python3
BIN := .venv/bin
JS := clients/js
LIGHT := tests/gateway tests/limits tests/faults tests/fuzz
# Another build of torch may be asked for, such as `make run TORCH=torch==2.14.0`.
TORCH ?= torch==2.13.0
VLLM := $(shell grep -o 'vllm==[0-9.]*' pyproject.toml)
VLLM_SOURCE := .cache/$(subst ==,-,$(VLLM))

.PHONY: run install lint lint-vllm test test-light test-full test-gpu test-js bench bench-width bench-gpu soak study tiny-diffusion

run: install
	$(BIN)/antiphon serve $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install '$(TORCH)' --editable '.[engine,diffusion,webrtc]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(JS)/node_modules: $(JS)/package-lock.json
	npm ci --prefix $(JS) --no-audit --no-fund
	touch $@

lint: .venv/installed-dev $(JS)/node_modules
	$(JS)/node_modules/.bin/biome ci --error-on-warnings
	$(JS)/node_modules/.bin/tsc --project $(JS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Checks our calls against the pinned vLLM's own annotations. It needs no GPU, and installs nothing.
lint-vllm: .venv/installed-dev $(VLLM_SOURCE)
	MYPYPATH=$(VLLM_SOURCE) $(BIN)/mypy --cache-dir=$(VLLM_SOURCE)/mypy --follow-imports=silent \
		--config-file=tools/mypy-vllm.ini engine/antiphon_engine/backends/llm/vllm

$(VLLM_SOURCE): | .venv/installed
	$(BIN)/pip download --quiet --no-deps --only-binary=:all: --platform=manylinux_2_28_x86_64 \
		--dest=$@.part '$(VLLM)'
	$(BIN)/python -m zipfile --extract $@.part/*.whl $@.part
	rm $@.part/*.whl
	mv $@.part $@

# The tests that load no real model share the cores with the linters.
test:
	$(MAKE) --jobs=2 --output-sync lint test-light test-js
	$(BIN)/pytest -m 'not slow' $(addprefix --ignore=,$(LIGHT))

test-light: .venv/installed-dev
	$(BIN)/pytest -m 'not slow' $(LIGHT)

test-full: lint lint-vllm test-js tiny-diffusion
	$(BIN)/pytest

test-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu

test-js:
	node --test $(JS)/test/*.test.js

tiny-diffusion: .cache/tiny-diffusion/model_index.json

.cache/tiny-diffusion/model_index.json: $(wildcard tools/tiny_diffusion/*.py) | .venv/installed
	$(BIN)/python -m tools.tiny_diffusion $(@D)

.cache/peer/installed: bench/peer/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	$(@D)/bin/pip install --quiet --no-deps speech-to-speech==1.1.0
	touch $@

bench: .venv/installed-dev .cache/peer/installed
	$(BIN)/python -m antiphon_studies peer $(ARGS)

bench-width: .venv/installed-dev .cache/peer/installed
	$(BIN)/python -m antiphon_studies width $(ARGS)

bench-gpu: .venv/installed-dev
	$(BIN)/python -m antiphon_studies gpu $$($(BIN)/antiphon download $(ARGS) >&2 || echo --random) $(ARGS)

soak: .venv/installed-dev tiny-diffusion
	$(BIN)/python -m antiphon_studies soak --diffusion=.cache/tiny-diffusion $(ARGS)

study: .venv/installed-dev
	$(BIN)/python -m antiphon_studies $(NAME) $(ARGS)
