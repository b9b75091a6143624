#!/usr/bin/env bash
# Builds the Python package's wheel, installs it in a virtual environment under target/, and tests it with NumPy.
# With --mpi first, the wheel has MPI, and is tested with mpi4py too.
# With --torch, it also installs PyTorch and transformers, about 5 GB, and tests the back end. That downloads two models.
# With --opinfo, it installs the same, and runs PyTorch's OpInfo samples. Other arguments go to pytest, or to opinfo.py.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(pytest) environment=numpy tests=(-m pytest -q -p no:cacheprovider python/tests) mpi=()
if [[ ${1:-} == --mpi ]]; then
  packages+=(mpi4py -C 'build-args=--features mpi') mpi=(--mpi)
  shift
fi
scripts/setup.sh "${mpi[@]}"
if [[ ${1:-} == --torch || ${1:-} == --opinfo ]]; then
  packages+=('torch==2.11.*' 'transformers==5.*' expecttest) environment=torch
  [[ $1 == --torch ]] || tests=(python/tests/opinfo.py)
  shift
fi
venv=${CARGO_TARGET_DIR:-target}/python/$environment${mpi[*]}
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check . "${packages[@]}"
"$venv/bin/python" -B "${tests[@]}" "$@"
