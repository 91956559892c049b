# Needs Go, Python 3.10 or later with its headers, and a C and C++ compiler.
# All else is installed into .venv, and PyTorch into .venv-frameworks.

PYTHON ?= python3
PYTHON_VERSIONS ?= 3.10 3.11 3.12 3.13 3.14 3.15
GPU_PYTHON ?= 3.12
VENV ?= .venv
BIN := $(VENV)/bin

# NVRTC must be no newer than the driver. Without a GPU only the compile tests need it.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p')
NVRTC_EXTRA := $(if $(filter 12,$(DRIVER_CUDA)),cu12,cu13)
COMPILERS := $(VENV)/.$(NVRTC_EXTRA) $(if $(filter cu13,$(NVRTC_EXTRA)),$(VENV)/.nvcc)

SOURCES := go.mod go.sum pyproject.toml setup.py \
	$(shell find cgo xpuruntime -name _gen -prune -o -type f ! -name '*_test.go' -print)
SITE_PACKAGES = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

# These run again without the race checker, as users' programs do.
UNCHECKED_TESTS := $(wildcard $(patsubst %,tests_py/*/test_%.py,buffers capture copies_order events streams))

# These run once more under the kernel checker.
KERNEL_TESTS := tests_py/manual/test_examples.py tests_py/manual/test_async_server.py \
	tests_py/graphs/test_graph_control.py::test_the_solver_example_matches_scipy $(wildcard $(patsubst %,tests_py/kernels/test_%.py,\
	cooperative kernel_language* kernel_libraries kernel_matrices kernel_ptx))

# The frameworks, and every test file that names one or takes any library from tests_py/helpers/libraries.py.
FRAMEWORKS := accelerate lightning peft timm torch torchvision transformers
FRAMEWORK_TESTS = $(shell grep -l $(addprefix -e ,libraries $(FRAMEWORKS)) tests_py/*/test_*.py)

GPU_EXTRA := EXTRA=$(if $(DRIVER_CUDA),$(NVRTC_EXTRA))

.PHONY: demo soak fuzz test test-go test-python test-frameworks framework-tests test-install \
	test-versions test-oldest test-newest test-signals generate lint docs wheel wheels gpu-bundle clean

## demo [FILE=path]: count the bytes of a file on the default device
demo: $(VENV)/.built $(if $(DRIVER_CUDA),$(VENV)/.$(NVRTC_EXTRA))
	$(BIN)/python examples/file_histogram.py $(if $(FILE),"$$FILE")

## test: the linters, the Go tests and the Python tests
test: lint test-go test-python

test-go: $(COMPILERS)
	XPURUNTIME_SEARCH_PATH="$(SITE_PACKAGES)" go test -race ./...
	XPURUNTIME_SEARCH_PATH="$(SITE_PACKAGES)" go test -tags=lockrank $(addprefix ./xpuruntime/internal/,lock queue) ./tests_go

test-python: $(VENV)/.built $(VENV)/.dev $(COMPILERS)
	$(BIN)/python -m pytest -q --xpu-check-races
	$(BIN)/python -m pytest -q -m 'not large' $(UNCHECKED_TESTS)
	$(BIN)/python -m pytest -q -m 'not large' --xpu-check-kernels $(KERNEL_TESTS)

## test-frameworks: install PyTorch, Transformers and their kin (6 GB), and run the tests that use them
# PyTorch pins CUDA packages of its own, so it gets its own environment.
test-frameworks:
	$(MAKE) VENV=$(VENV)-frameworks framework-tests

framework-tests: $(VENV)/.test-frameworks $(VENV)/.$(NVRTC_EXTRA)
	XPURUNTIME_REQUIRE_LIBRARIES="$${XPURUNTIME_REQUIRE_LIBRARIES:-$(FRAMEWORKS)}" \
		$(BIN)/python -m pytest -q --xpu-check-races $(FRAMEWORK_TESTS)

## test-versions: the quick suite on the oldest and the newest supported versions; needs micromamba
test-versions: test-oldest test-newest test-signals

test-oldest:
	$(GPU_EXTRA) XPURUNTIME_REQUIRE_LIBRARIES=torch \
		scripts/test-version $(firstword $(PYTHON_VERSIONS)) numpy==1.24.0 torch==2.4.0

test-newest:
	$(GPU_EXTRA) scripts/test-version $(lastword $(PYTHON_VERSIONS))

# CPython 3.14 alone runs signal handlers between an __enter__ and its block.
test-signals:
	$(GPU_EXTRA) scripts/test-version 3.14 -- tests_py/process/test_interrupts.py

## soak [DEVICE=cpu] [DURATION=seconds] [EXITS=200]: mixed work on eight threads, then many exits
soak: $(VENV)/.built $(if $(DRIVER_CUDA),$(VENV)/.$(NVRTC_EXTRA))
	$(BIN)/python tests_py/helpers/soak.py $(if $(DEVICE),--device "$$DEVICE") $(if $(DURATION),--seconds "$$DURATION")
	$(BIN)/python tests_py/helpers/soak_exits.py $(if $(DEVICE),--device "$$DEVICE") $(if $(EXITS),--count "$$EXITS")

## fuzz [DURATION=seconds]: each of the parsers in turn, then the Python API on new seeds
fuzz: $(VENV)/.built $(VENV)/.dev
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' xpuruntime | while IFS=': ' read -r file _ name; do \
		echo "$$name"; \
		go test "./$${file%/*}" -run '^$$' -fuzz "^$$name\$$" -fuzztime "$${DURATION:-30}s" || exit; \
	done
	$(BIN)/python tests_py/helpers/misuse.py --examples 500

## test-install: install from a wheel, the sdist and Git into clean environments, and run each
test-install:
	$(GPU_EXTRA) scripts/check-install $(PYTHON)

## generate: write the typed Python functions that call package bind
GENERATE := go run ./xpuruntime/internal/bind/generate ./xpuruntime/internal/bind
generate:
	$(GENERATE) python/xpuruntime/_go.py

lint: $(VENV)/.dev
	@unformatted=$$(find cgo xpuruntime tests_go benchmarks examples -name _gen -prune -o -name '*.go' \
		-exec gofmt -l {} +) && test -z "$$unformatted" || { echo "gofmt: $$unformatted"; exit 1; }
	go mod tidy -diff
	$(GENERATE) build/_go.py
	@diff python/xpuruntime/_go.py build/_go.py || { echo "_go.py is out of date: make generate"; exit 1; }
	go vet ./...
	go vet -tags=lockrank ./xpuruntime/internal/lock
	go tool staticcheck ./...
	find cgo xpuruntime -name _gen -prune -o -name '*.[ch]' -exec $(BIN)/clang-format --dry-run --Werror {} +
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

## docs: build the manual's site into build/site. A broken link or anchor is an error
# The reference's signatures are formatted by the ruff that is on the PATH.
docs: $(VENV)/.built $(VENV)/.docs
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build
	@echo "To read it: $(PYTHON) -m http.server --bind localhost --directory build/site"

## wheel [PYTHON=python3.12]: build a wheel for that Python into dist/
wheel:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist .

## wheels [PYTHON_VERSIONS=3.12]: build manylinux wheels and the sdist into dist/; needs micromamba
wheels:
	scripts/build-wheels dist $(PYTHON_VERSIONS)

## gpu-bundle [GPU_PYTHON=3.12]: gather into dist/gpu-bundle what a GPU machine with no Go needs
gpu-bundle:
	scripts/gpu-bundle $(GPU_PYTHON)

clean:
	rm -rf $(VENV) $(VENV)-frameworks .conda build dist xpuruntime/_gen python/*.egg-info python/xpuruntime/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# An extra's packages, as the installed package lists them. Asking pip for ".[extra]" would build again.
$(addprefix $(VENV)/.,dev docs test-frameworks cu12 cu13 nvcc): $(VENV)/.%: pyproject.toml | $(VENV)/.built
	$(BIN)/python -c 'from importlib.metadata import requires; print(*requires("xpuruntime"), sep="\n")' \
		| sed -n 's/; *extra == "$*"$$//p' > $@.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --requirement $@.txt
	@touch $@
