#!/usr/bin/env bash
# Installs the last commit in both ways, from its git URL and from its packages, and runs each command in another folder.
# Arguments go to `cargo install`: --debug is quicker.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$repository/target}/install
cd "$scratch"

cargo install --git "file://$repository" ordinate --locked --root from-git "$@"

git clone -q "$repository" clone
rm -rf "$CARGO_TARGET_DIR/package"
cargo package --manifest-path clone/Cargo.toml --workspace --exclude ordinate-python --exclude ordinate-c --no-verify --locked
rm -rf clone
patches=()
for package in "$CARGO_TARGET_DIR"/package/*.crate; do
  tar -xf "$package"
  folder=$(basename "$package" .crate)
  name=${folder%-*}
  mv "$folder" "$name"
  [[ $name == ordinate ]] || patches+=(--config "patch.crates-io.$name.path='$scratch/$name'")
done
cargo install --path ordinate --root from-packages "${patches[@]}" "$@"
rm -rf ordinate*

mkdir elsewhere
cd elsewhere
for root in from-git from-packages; do
  command=(env PATH= "$scratch/$root/bin/ordinate")
  "${command[@]}" gen fft --length 96x80 | "${command[@]}" run - --device emulator --no-cache
  "${command[@]}" gen permute --shape 129x67 --axes 1,0 --type f32 | "${command[@]}" compile - --target sm_90 -o "$root"
done
echo "Both ways of installing work."
