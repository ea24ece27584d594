#!/usr/bin/env bash
# Installs the committed tree in new environments, every way that users do, and runs the demo.
#
#   scripts/check_install.sh [ROUTE...]
#
# A route is one of ROUTES below; the default is all of them. Each but newer-torch compiles the
# extension once. newer-torch and the isolated builds download the CUDA build of torch (6 GB).
set -euo pipefail

ROUTES=(wheel newer-torch sdist sdist-isolated git git-isolated)
OLDER_TORCH=${OLDER_TORCH:-torch==2.13.0}
NEWER_TORCH=${NEWER_TORCH:-torch==2.14.*}

routes=("${@:-${ROUTES[@]}}")
for route in "${routes[@]}"; do
  [[ " ${ROUTES[*]} " == *" $route "* ]] || { echo "ROUTE must be one of: ${ROUTES[*]}" >&2; exit 2; }
done

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_COMPILE=0 PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# Runs a command as if the environment were activated, so that the build finds its ninja.
inside() { PATH="$scratch/$1/bin:$PATH" "${@:2}"; }

create() {
  python3 -m venv "$1"
  inside "$1" pip install "${@:2}"
}

build_wheel() {
  [[ -d wheels ]] || inside older pip wheel --no-deps --no-build-isolation -w wheels ./source
}

# install_and_run ENVIRONMENT PIP_ARGUMENT...
install_and_run() {
  inside "$1" pip install "${@:2}"
  rm -f demo.png
  inside "$1" tuckerops demo --json --plot demo.png >demo.json
  inside "$1" python - <<'PYTHON'
import json, pathlib, sys
import torch, tuckerops
from tuckerops.ops import build_info

error = json.loads(pathlib.Path("demo.json").read_text())["coefficient_error"]
assert error < 1e-6, f"the demo's coefficients are wrong by {error}"
assert pathlib.Path("demo.png").stat().st_size > 0, "the demo drew no plot"
assert tuckerops.__file__.startswith(sys.prefix), f"imported {tuckerops.__file__}"
cuda = "with" if build_info()["cuda"]["extension_built"] else "without"
print(f"  ok on torch {torch.__version__}, {cuda} the CUDA extension: error {error:.1e}")
PYTHON
  inside "$1" pip uninstall --yes tuckerops
  # Or the next route would install this one's wheel, and build nothing.
  inside "$1" pip cache remove tuckerops 2>/dev/null || true
}

git clone --quiet "$repository" source
create older "$OLDER_TORCH" build "setuptools>=77" ninja pybind11
inside older python -m build --sdist --no-isolation --outdir dist source >sdist.log 2>&1 ||
  { cat sdist.log >&2; exit 1; }

for route in "${routes[@]}"; do
  echo "$route"
  case $route in
    wheel) build_wheel; install_and_run older wheels/*.whl ;;
    newer-torch)
      build_wheel
      create newer "$NEWER_TORCH"
      install_and_run newer wheels/*.whl
      rm -rf newer
      ;;
    sdist) install_and_run older --no-build-isolation dist/*.tar.gz ;;
    sdist-isolated) install_and_run older dist/*.tar.gz ;;
    git) install_and_run older --no-build-isolation "git+file://$scratch/source" ;;
    git-isolated) install_and_run older "git+file://$scratch/source" ;;
  esac
done
