#!/usr/bin/env bash
# Compiles a few kernels with Triton and runs them on the emulator. Needs Python 3 with venv, and no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

work="$(realpath -m "${CARGO_TARGET_DIR:-target}")/triton"
[ -x "$work/venv/bin/pip" ] || python3 -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --disable-pip-version-check triton==3.9.0

export TRITON_DEFAULT_FP_FUSION=1 TRITON_CACHE_DIR="$work/cache" ORDINATE_TRITON_KERNELS="$work/kernels"
# On gfx950, Triton would otherwise load straight to LDS, which the emulator does not model.
export TRITON_HIP_USE_ASYNC_COPY=0
"$work/venv/bin/python" emulator/tests/triton/kernels.py "$ORDINATE_TRITON_KERNELS" gfx90a gfx942 gfx950 gfx1100 gfx1201
cargo test --locked -p ordinate-emulator --test emulator triton -- --ignored
