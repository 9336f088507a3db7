# `make demo` classifies a photograph (options go in ARGS), and `make test` lints, type-checks and tests.
# `make sanitize` runs compute-sanitizer over every kernel, and needs a GPU and the CUDA toolkit.
# They set up their own virtual environments.

PYTHON ?= python3

# Drivers run CUDA 13 from version 580, and CUDA 12.1 from 530. The kernels need compute capability 7.0, and CUDA 13
# needs 7.5, which leaves out the V100. CUDA is cuda13, cuda12, or empty with no such driver and card.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '/^[0-9]/ && $$2 !~ /^ *[1-6]\./ { driver = int($$1); if ($$2 ~ /^ *7\.[0-4]/) volta = 1 } \
	END { if (driver >= 530) print (driver >= 580 && !volta ? "cuda13" : "cuda12") }')

# Most of an install's time would go into bytecode that is never imported. So Python writes it, on first import.
unexport PYTHONDONTWRITEBYTECODE

comma := ,
demo_extras := examples$(if $(CUDA),$(comma)$(CUDA))
# The tests compile every kernel, so they need the compiler even with no GPU.
test_extras := test,$(or $(CUDA),nvrtc)

.PHONY: demo test sanitize clean

demo: .venv-demo/installed-$(demo_extras)
	.venv-demo/bin/python examples/resnet.py $(ARGS)

test: .venv-test/installed-$(test_extras)
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal $(ARGS)

sanitize: .venv-demo/installed-$(demo_extras)
	.venv-demo/bin/python -m tests.sanitize $(ARGS)

clean:
	rm -rf .venv-demo .venv-test .hypothesis .mypy_cache .pytest_cache .ruff_cache build dist

# The marker's name holds the extras, so that a new driver gets a new environment.
define install
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --disable-pip-version-check --quiet --no-compile --editable '.[$*]'
	touch $@
endef

.venv-demo/installed-%: pyproject.toml
	$(install)

.venv-test/installed-%: pyproject.toml
	$(install)
