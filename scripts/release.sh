#!/usr/bin/env bash
# Builds this machine's release archive and its checksum. `trommel update` relies on their names.
set -euo pipefail

usage='usage: scripts/release.sh [--out FOLDER] [--binary FILE] [--tag TAG]
  --out FOLDER   where the two files go [default: dist in the checkout]
  --binary FILE  pack this binary, which was built for this machine, and build none
  --tag TAG      fail unless TAG is "v" and the version of the binary'

fail() {
    printf 'release.sh: %s\n' "$1" >&2
    exit 1
}

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
out=$root/dist binary='' tag=''
while (($#)); do
    case $1=${2:+given} in
        --out=given) out=$2 ;;
        --binary=given) binary=$2 ;;
        --tag=given) tag=$2 ;;
        -h=* | --help=*) echo "$usage" && exit ;;
        *) fail "$1 is no option, or lacks its value"$'\n'"$usage" ;;
    esac
    shift 2
done

# The names that Rust gives to systems and processors.
suffix=''
case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=macos ;;
    MINGW* | MSYS*) system=windows suffix=.exe ;;
    *) fail "there are no releases for $(uname -s); use cargo install" ;;
esac
processor=$(uname -m)
processor=${processor/arm64/aarch64}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

if [[ -z $binary ]]; then
    # Unlike `cargo build`, this says where the binary lands, wherever the target folder is.
    cargo install --path "$root" --profile dist --locked --no-track --root "$stage/built"
    binary=$stage/built/bin/trommel$suffix
fi
[[ -f $binary ]] || fail "$binary is not a file"
mkdir "$stage/files"
program=$stage/files/trommel$suffix
cp -- "$binary" "$program"
cp "$root/README.md" "$root/LICENSE" "$stage/files"
chmod 644 "$stage/files"/*
chmod 755 "$stage/files" "$program"

said=$("$program" --version) || fail "$binary does not run on this machine"
[[ $said =~ ^trommel\ ([0-9][0-9A-Za-z.+-]*)$ ]] || fail "$binary is not trommel: its version is \"$said\""
version=${BASH_REMATCH[1]}
[[ -z $tag || $tag == "v$version" ]] || fail "the tag is $tag, but the version is $version; mend Cargo.toml or the tag"

name=trommel-$version-$system-$processor
mv "$stage/files" "$stage/$name"
(
    cd "$stage"
    # Without the variable, macOS adds a ._ file for each file's attributes.
    COPYFILE_DISABLE=1 tar -czf "$name.tar.gz" "$name"
    if [[ $system == macos ]]; then shasum -a 256 "$name.tar.gz"; else sha256sum "$name.tar.gz"; fi >"$name.tar.gz.sha256"
)
mkdir -p -- "$out"
mv -- "$stage/$name.tar.gz" "$stage/$name.tar.gz.sha256" "$out"
echo "$out/$name.tar.gz"
