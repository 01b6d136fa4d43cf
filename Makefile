PYTHON ?= python3
TORCH ?= torch==2.13.0
OUT ?= runs/demo
# uv is several times as fast, but does not read pip's settings, such as a mirror.
INSTALLER ?= pip
PACKAGES = '$(TORCH)' --editable '.[train,swebench,memory,alfworld,ray,route,otel,dev]'
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT = $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq

# The install compiles nothing, so without a cache every process would compile torch and SciPy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint install

demo: install
	@command -v bwrap >/dev/null || $(BIN)/evo2 doctor >/dev/null 2>&1 || { $(APT) bubblewrap; }
	$(BIN)/evo2 search configs/demo.yaml --out $(OUT)

test: WHICH = -m "not slow"
test test-all: install
	@command -v bwrap >/dev/null || { $(APT) bubblewrap; }
	$(BIN)/pytest -n 3 --dist worksteal $(WHICH)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for agent in harness_library/harnesses/*/agent.py; do $(BIN)/mypy --allow-any-generics $${agent%/*} || exit; done
	$(BIN)/lint-imports

install: .venv/installed
	@command -v git >/dev/null || { $(APT) git; }

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) python3 python3-venv; }
	$(PYTHON) -m venv .venv
ifeq ($(INSTALLER),uv)
	$(BIN)/pip install --quiet --no-compile --no-deps '$(TORCH)' uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python $(PACKAGES)
else
	$(BIN)/pip install --quiet --no-compile $(PACKAGES)
endif
	touch $@
