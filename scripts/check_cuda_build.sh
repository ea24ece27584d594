#!/usr/bin/env bash
# Builds the committed tree against a CUDA build of torch, as on a GPU machine but with no GPU, and
# checks that the CUDA extension loads and compiles with that torch's own NVRTC. It downloads 3 GB.
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$repository" "$scratch/source"
cd "$scratch/source"

"${SYSTEM_PYTHON:-python3}" -m venv ../environment
export PATH="$scratch/environment/bin:$PATH" CUDA_HOME=$scratch/no-toolkit
pip install -q --no-compile "${CUDA_TORCH:-torch==2.11.*}" "setuptools>=77" ninja pybind11
python -c "import torch; assert torch.version.cuda, 'this is a CPU build of torch'"
pip install -q --no-compile --no-build-isolation -e . pytest pytest-xdist hypothesis
python -m pytest -q tests/cuda/test_loading.py tests/cuda/test_compilation.py \
  -k "test_loading or polynomial-3-3"
python -m tuckerops info
