# Each goal installs the system packages that it needs. Python goes into .venv.
BUILD ?= build
VENV ?= .venv
CMAKE := cmake -G Ninja -S . --log-level=WARNING
C_SOURCES = $(shell git ls-files '*.c' '*.h')

.PHONY: build run test test-c test-sanitized test-python python bench lint lint-c lint-python
.PHONY: wheel sdist format clean
.NOTPARALLEL:

build:
	@scripts/setup build llvm
	@$(CMAKE) -B $(BUILD)
	@cmake --build $(BUILD) --target kernfuse_cli libkernfuse.so

run: build
	$(BUILD)/kernfuse run examples/add_rms_norm.kf --dim rows=512 --verify
	$(BUILD)/kernfuse bench examples/add_rms_norm.kf --dim rows=8192

test: test-c test-sanitized test-python

# Builds in folder $(1) with options $(2), and runs the C tests there.
define c_tests
	@scripts/setup build llvm test
	$(CMAKE) -B $(1) -DKF_TESTS=ON $(if $(CI),-DKF_WERROR=ON) $(2)
	cmake --build $(1)
	OMP_WAIT_POLICY=passive ctest --test-dir $(1) --output-on-failure --parallel $$(nproc)
endef

test-c:
	$(call c_tests,$(BUILD))

test-sanitized:
	$(call c_tests,$(BUILD)-sanitized,-DKF_SANITIZE=ON)

# The nvcc from PyPI serves where the machine has none.
test-python: build python
	$(CMAKE) -B $(BUILD) -DKF_TESTS=ON
	cmake --build $(BUILD) --target cuda_stand_in
	PATH="$$PATH:$$(echo "$(abspath $(VENV))"/lib/python3*/site-packages/nvidia/cu*/bin)" \
	KERNFUSE_COMMAND="$(abspath $(BUILD))/kernfuse" OMP_WAIT_POLICY=passive \
	$(VENV)/bin/pytest -q -rs --numprocesses=2 --dist=worksteal

python:
	@scripts/setup build llvm test
	@test -x $(VENV)/bin/pip || /usr/bin/python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet $(if $(CI),--config-settings=cmake.define.KF_WERROR=ON) '.[test]'

# With LLVM inside: it needs no compiler where it is installed.
wheel:
	@scripts/setup build llvm wheel
	@test -x $(VENV)/bin/pip || /usr/bin/python3 -m venv $(VENV)
	$(VENV)/bin/pip wheel --quiet --no-deps --wheel-dir $(BUILD)-wheel \
	  --config-settings=cmake.define.KF_STATIC=ON --config-settings=build-dir=$(BUILD)-wheel/cmake .

sdist:
	@scripts/setup wheel
	@test -x $(VENV)/bin/pip || /usr/bin/python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet build
	$(VENV)/bin/python -m build --sdist --outdir $(BUILD)-wheel . >/dev/null

bench: python
	$(VENV)/bin/python -m bench.speed

lint: lint-c lint-python

lint-c:
	@scripts/setup build llvm test lint
	@clang-format-19 --dry-run --Werror $(C_SOURCES)
	@printf '%s\n' $(filter-out %/cudart.c,$(filter %.c,$(C_SOURCES))) | xargs -P $$(nproc) -n 1 scripts/tidy

lint-python: python
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

format:
	clang-format-19 -i $(C_SOURCES)
	$(VENV)/bin/ruff format .

clean:
	rm -rf build build-*
