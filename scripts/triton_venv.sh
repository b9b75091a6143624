# shellcheck shell=bash
# Sourced from the repository's root. Installs Triton in the virtual environment $work/venv, unless it is there already.

work="$(realpath -m "${CARGO_TARGET_DIR:-target}")/triton"
[ -x "$work/venv/bin/pip" ] || python3 -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --disable-pip-version-check triton==3.9.0
# This is Triton's default, of which it warns unless it is spelled out.
export TRITON_DEFAULT_FP_FUSION=1
