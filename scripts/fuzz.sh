#!/usr/bin/env bash
# Fuzzes the parsers: fuzz.sh SECONDS [TARGET...]. Needs cargo-fuzz. Findings are left in fuzz/artifacts.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:?usage: fuzz.sh SECONDS [program|expression|token|layout|manifest|code_object]...}
shift
corpus=fuzz/corpus
if [[ ! -d $corpus ]]; then
  cargo build --locked
  mkdir -p "$corpus"/{program,expression,token,layout,manifest,code_object}
  cp --backup=numbered graphs/*.ord tests/formats/*/*.ord "$corpus/program"
  cp tests/formats/*/*.json "$corpus/manifest"
  printf 'select(a < 3, min(a * 4 + b, 7) %% 5, (a << 2 ^ b) / -2)' >"$corpus/expression/first"
  printf '(4,(2,2)):(2,(1,8))' >"$corpus/layout/first"
  printf 'real_forward_len_8_6_single_op_batch_2_istride_6_1_R_ostride_4_1_HI_idist_48_odist_32_ioffset_0_0_ooffset_0_0' >"$corpus/token/first"
  for target in gfx942 gfx1100 gfx1201; do
    "${CARGO_TARGET_DIR:-target}/debug/ordinate" compile graphs/axpy.ord --target "$target" -o fuzz/artifacts/seed >/dev/null
    mv fuzz/artifacts/seed/module.hsaco "$corpus/code_object/$target"
  done
fi
for target in ${*:-$(cargo fuzz list)}; do
  cargo fuzz run --sanitizer none --release --debug-assertions "$target" -- -max_total_time="$seconds" -timeout=20 -max_len=8192
done
