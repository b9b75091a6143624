#!/usr/bin/env bash
# Tests the HIP launcher and our code objects against AMD's real libraries, on a machine with no AMD GPU.
# It installs them from conda-forge with micromamba, into the folder given or into target/rocm.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$(realpath -m "${1:-${CARGO_TARGET_DIR:-target}/rocm}")
if [[ ! -e $prefix/lib/libamdhip64.so ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "This script needs micromamba: see https://mamba.readthedocs.io" >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge hip-runtime-amd=6.3 rocm-comgr=6.3
fi

scripts/setup.sh
# Built first, so that the compiler never meets these libraries.
cargo test --locked --test e2e --no-run
# HIP opens comgr by its bare name.
ORDINATE_ROCM=$prefix LD_LIBRARY_PATH=$prefix/lib cargo test --locked --test e2e -- --ignored rocm::
