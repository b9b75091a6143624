#!/usr/bin/env bash
# Installs what Ordinate needs beyond Rust, unless it is there already.
# With --tests, also installs the compilers that the emulator's tests build their kernels with.
# With --mpi, also installs Open MPI, and the libclang that the `mpi` crate reads its header with.
set -euo pipefail

packages=(build-essential llvm-22-dev liblld-22-dev libpolly-22-dev libffi-dev libzstd-dev zlib1g-dev)
tools=(c++)
if [[ " $* " == *" --tests "* ]]; then
  packages+=(clang-22 clang-tools-22 lld-22)
  tools+=(clang-22 clang-offload-bundler-22 ld.lld-22)
fi
if [[ " $* " == *" --mpi "* ]]; then
  packages+=(openmpi-bin libopenmpi-dev libclang-dev pkg-config)
  tools+=(mpicc mpirun)
fi

is_ready() {
  local config=llvm-config-22 tool
  [[ -z ${LLVM_SYS_221_PREFIX:-} ]] || config=$LLVM_SYS_221_PREFIX/bin/llvm-config
  for tool in "$config" "${tools[@]}"; do
    command -v "$tool" >/dev/null || return 1
  done
  [[ -f $("$config" --libdir)/liblldELF.a ]] || return 1
  # Debian splits LLVM over several packages, and the linker needs all of them.
  [[ -n ${LLVM_SYS_221_PREFIX:-} ]] || ! command -v dpkg-query >/dev/null ||
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed) == "${#packages[@]}" ]]
}

if ! command -v cargo >/dev/null; then
  echo "Ordinate needs Rust 1.95 or later: see https://rustup.rs" >&2
  exit 1
fi
if is_ready; then
  exit 0
fi
if ! command -v apt-get >/dev/null; then
  cat >&2 <<'END'
This script installs packages on Debian and Ubuntu only. On other systems, install:
  - a C++17 compiler, and the development files of libffi, zlib and zstd
  - LLVM 22 with its headers and static libraries, built with the AMDGPU and NVPTX targets
  - LLD 22 with its headers and static libraries (liblldELF.a and liblldCommon.a)
  - for the tests, clang, clang-offload-bundler, llc, llvm-mc and ld.lld of LLVM 22, on PATH with the suffix -22
  - for --mpi, an MPI with its mpicc and mpirun on PATH, and libclang
Then set LLVM_SYS_221_PREFIX to the folder that holds bin/llvm-config.
END
  exit 1
fi

as_root=()
[[ $EUID == 0 ]] || as_root=(sudo)
install() {
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "$@"
}

echo "Installing with apt-get: ${packages[*]}" >&2
"${as_root[@]}" apt-get update -q
if ! apt-cache show llvm-22-dev >/dev/null 2>&1; then
  # shellcheck source=/dev/null
  codename=$(. /etc/os-release && echo "${UBUNTU_CODENAME:-$VERSION_CODENAME}")
  key=/usr/share/keyrings/apt.llvm.org.asc
  list=/etc/apt/sources.list.d/llvm-22.list
  echo "This release has no LLVM 22. Adding the LLVM project's own repository as $list" >&2
  install ca-certificates curl
  "${as_root[@]}" curl -fsSL -o "$key" https://apt.llvm.org/llvm-snapshot.gpg.key
  echo "deb [signed-by=$key] https://apt.llvm.org/$codename/ llvm-toolchain-$codename-22 main" | "${as_root[@]}" tee "$list"
  "${as_root[@]}" apt-get update -q
fi
install "${packages[@]}"
