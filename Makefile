PYTHON ?= python3
BIN := .venv/bin
OLDEST_PYTHON := 3.11
NEWEST_PYTHON := 3.14

# Many tests start a process, which bytecode spares from compiling gpusim again. A group shares slow work in one worker.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --dist loadgroup
QUICK_TESTS := $(addprefix tests/,analysis engine occupancy rewrites traces workload \
	test_cli.py test_import_order.py test_invariants.py test_outputs.py test_profile_files.py test_released.py)

.PHONY: demo lint quick test installs bench profiles notebooks

demo: .venv/.demo
	@$(BIN)/gpusim compare heat

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

quick: lint
	$(PYTEST) $(QUICK_TESTS)

test: lint
	$(PYTEST)

# Every extra has wheels for Linux on both Pythons, and the lowest versions that pyproject.toml allows do work.
installs: .venv/.dev
	for python in $(OLDEST_PYTHON) $(NEWEST_PYTHON); do for extra in cuda12 cuda13 notebooks dev; do \
		echo "$$extra on Python $$python"; \
		$(BIN)/uv pip compile --quiet pyproject.toml --extra $$extra --only-binary :all: \
			--python-version $$python --python-platform x86_64-manylinux_2_28 >/dev/null || exit; \
	done; done
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable . 'pytest>=8'
	.venv-lowest/bin/gpusim compare heat
	.venv-lowest/bin/pytest --quiet tests/test_cli.py tests/binaries/test_cubins.py tests/pictures/test_plots.py

bench: .venv/.dev .venv-hta/.ready
	$(BIN)/python tests/benchmarks/speed.py; missed=$$?; \
		$(BIN)/python tests/benchmarks/trace_reading.py --hta .venv-hta/bin/python && exit $$missed

# The built-in profiles of measured cards are the fit's output, and the accuracy figures follow from them.
profiles: .venv/.demo
	$(BIN)/python -m calibration.fitting.built_in
	$(BIN)/python -m calibration.validation.publish

# Run this after `make profiles`: the saved outputs and the manual's pictures are predictions.
notebooks: .venv/.dev
	CUDA_VISIBLE_DEVICES= $(BIN)/python notebooks/refresh.py
	$(BIN)/python tests/benchmarks/draw_docs.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Holistic Trace Analysis is only the yardstick for reading traces, so it is kept apart.
.venv-hta/.ready:
	$(PYTHON) -m venv .venv-hta
	.venv-hta/bin/python -m pip install --quiet HolisticTraceAnalysis==0.5.0
	@touch $@

.venv/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.demo
