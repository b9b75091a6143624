#!/usr/bin/env bash
# Sets everything up, and runs every test that needs no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --tests
cargo test --workspace --locked
