#!/usr/bin/env bash
# Sets Ordinate beside Triton: the time to compile for gfx942, a product's loop, and modelled cycles.
# Needs Python 3 with venv, and no GPU. Usage: compare_triton.sh [OUTPUT.json]
set -euo pipefail
output=${1:+$(realpath -m -- "$1")}
cd "$(dirname "$0")/.."

source scripts/triton_venv.sh
cargo build --release --locked --bin ordinate --example time_compile
release=${CARGO_TARGET_DIR:-target}/release
"$work/venv/bin/python" -B benches/triton/compare.py "$release/ordinate" "$release/examples/time_compile" ${output:+"$output"}
