# ONNX Runtime has no build for a newer Python than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
JAZZY_PYTHON ?= python3.12
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python
CORE_TESTS := test/geometry test/planner/mapping test/planner/planning test/perception/test_pipeline.py
# Downloads overlap with the compilation of the kernels and of the ROS messages.
MAKEFLAGS += --jobs=4
# uv installs no bytecode. Unless Python may write it, every process compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE
# OpenBLAS's idle threads busy-wait in every process that imports NumPy.
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: fly dev test test-jazzy lint

fly: .venv/.compiled
	$(BIN)/jmod2 fly $(ARGS)

dev: .venv/.dev .venv/.interfaces

test: dev .venv/.compiled
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

# The versions that install.sh gives a user of ROS 2 Jazzy.
test-jazzy: .venv/.jazzy .venv/.kernels
	.venv/jazzy/bin/python -m pytest $(CORE_TESTS) $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/uv:
	test -d .venv || $(PYTHON) -m venv .venv
	touch .venv/COLCON_IGNORE
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.fly: setup.cfg setup.py | $(BIN)/uv
	$(INSTALL) .venv --editable .
	touch $@

# numba detects a change only in a kernel's own file, and not in the files of the kernels that it inlines.
.venv/.kernels: $(shell grep -rl jmod2_planner.common.jit --include '*.py' jmod2 jmod2_planner) \
		jmod2_planner/mapping/scan.py $(wildcard jmod2_planner/common/*.py) | .venv/.fly
	find jmod2 jmod2_planner -name '*.nb[ic]' -delete
	touch $@

# The installation of ROS replaces packages, so it must not run meanwhile.
.venv/.compiled: .venv/.kernels | $(if $(filter dev test,$(MAKECMDGOALS)),.venv/.ros)
	$(BIN)/jmod2 compile
	touch $@

# This installs only the extras. To install jmod2 again would break its imports in the targets that run meanwhile.
.venv/.dev: .venv/.ros
	$(INSTALL) .venv --requirements setup.cfg --extra dev --extra train
	touch $@

.venv/.ros: .venv/.fly test/ros_interfaces/requirements.txt
ifeq ($(shell uname -sm),Linux x86_64)
	@# generate.py edits these packages' files, which must therefore not be links into uv's cache.
	$(INSTALL) .venv --link-mode copy --requirements test/ros_interfaces/requirements.txt
endif
	touch $@

.venv/.interfaces: .venv/.ros $(wildcard test/ros_interfaces/*.*)
ifeq ($(shell uname -sm),Linux x86_64)
	$(BIN)/python test/ros_interfaces/generate.py
endif
	touch $@

.venv/.jazzy: .venv/.fly
	$(BIN)/uv venv --quiet --allow-existing --no-project --python $(JAZZY_PYTHON) .venv/jazzy
	$(INSTALL) .venv/jazzy --editable '.[test]' 'numpy==1.26.*'
	touch $@
