#!/usr/bin/env bash
# Sets everything up, and runs every test that needs no GPU. Those that need MPI run only with --mpi.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --tests "$@"
features=()
[[ ${1:-} != --mpi ]] || features=(--features mpi)
cargo test --workspace --locked "${features[@]}"
