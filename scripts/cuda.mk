# The checks of the CUDA back end and of the native code. docs/gpu.md describes them.
.PHONY: check-native sanitize gpu-check gpu-check-quick gpu-check-dry check-cuda-build

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

check-native: sanitize gpu-check-dry

sanitize: $(VENV)/.requirements
	cmake -S . -B build/native -G Ninja -DPython_EXECUTABLE=$(PYTHON)
	cmake --build build/native --parallel $(JOBS)
	ctest --test-dir build/native --parallel $(JOBS) --output-on-failure

# These install nothing, and take the Python that is there.
gpu-check:
	$(SYSTEM_PYTHON) scripts/gpu_check.py

gpu-check-quick:
	$(SYSTEM_PYTHON) scripts/gpu_check.py --quick

gpu-check-dry: build
	$(PYTHON) scripts/gpu_check.py --dry-run

check-cuda-build:
	SYSTEM_PYTHON=$(SYSTEM_PYTHON) bash scripts/check_cuda_build.sh
