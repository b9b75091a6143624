#!/usr/bin/env bash
# Sets everything up, Open MPI included, and runs examples/ranks.rs on four ranks.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --mpi
cargo build --workspace --locked --features mpi --example ranks
# Open MPI must be told that a container's user may be root, and that four ranks may share fewer cores.
OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe mpirun -n 4 "${CARGO_TARGET_DIR:-target}/debug/examples/ranks"
