#!/usr/bin/env bash
# Sets everything up, builds Ordinate, and compiles, runs and checks a transpose.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh
cargo run --release --locked -- run graphs/transpose.ord
echo "The command is now at ${CARGO_TARGET_DIR:-target}/release/ordinate; try it with --help."
