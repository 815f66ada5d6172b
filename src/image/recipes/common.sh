# shellcheck shell=bash
# Runs ahead of every recipe. The current folder becomes the cache entry, less its `work` folder.
set -euo pipefail
shopt -s nullglob
umask 022
tree=$PWD/work/tree
# The guests', as Debian names it.
# shellcheck disable=SC2034 # the recipes use it
architecture=$1
# The Debian release that packages come from.
suite=${3:-trixie}
# shellcheck disable=SC2034 # the recipes use it
more_packages=()

# Shown to the user as progress.
step() { echo "step: $*"; }

# unpack ARCH BACKPORTS PACKAGE...
# Unpacks Debian packages into $tree and lists their versions in `packages`. Those that match the
# apt pin BACKPORTS come from backports. No package script runs, so this needs no privileges.
# Bullseye has ended, and its suites of updates with it.
unpack() {
  local arch=$1 backports=$2
  shift 2
  step "downloading and unpacking Debian packages"
  # shellcheck disable=SC2016 # mmdebstrap's shell expands the hooks
  BACKPORTS=$backports LIST=$PWD/packages mmdebstrap \
    --mode=chrootless --skip=check/chrootless,check/qemu --variant=extract \
    --architectures="$arch" --include="$*" \
    --setup-hook='sed -i "/ bullseye-/d" "$1/etc/apt/sources.list"' \
    --setup-hook='[ -z "$BACKPORTS" ] || {
      cd "$1/etc/apt"
      sed -n "s/ trixie main/ trixie-backports main/p" sources.list >sources.list.d/backports.list
      printf "Package: %s\nPin: release n=trixie-backports\nPin-Priority: 990\n" "$BACKPORTS" \
        >preferences.d/backports
    }' \
    --extract-hook='for deb in "$1"/var/cache/apt/archives/*.deb; do dpkg-deb --show "$deb"; done >"$LIST"' \
    "$suite" "$tree"
}

# make_disk FOLDER FILE SIZE: a sparse ext4 image in which root owns everything.
make_disk() {
  step "making the disk image"
  mke2fs -q -t ext4 -b 4096 -O ^has_journal -E lazy_itable_init=0 -d "$1" "$2" "$3"
  if ((EUID != 0)); then
    find "$1" -printf 'set_inode_field "/%P" uid 0\nset_inode_field "/%P" gid 0\n' |
      debugfs -w -f - "$2" >/dev/null
  fi
}
