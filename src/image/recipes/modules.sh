# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# What the recipes for kernels share.

# Sets $release to that of the package in $tree.
find_modules() {
  # Bullseye's packages, and those of the kernel's own makefile, still use /lib.
  if [[ -d $tree/lib/modules && ! -L $tree/lib ]]; then
    mkdir -p "$tree/usr/lib"
    cp -al "$tree"/lib/* "$tree/usr/lib/"
    rm -r "${tree:?}/lib"
  fi
  [[ -e $tree/lib ]] || ln -s usr/lib "$tree/lib"
  local releases=("$tree"/usr/lib/modules/*)
  ((${#releases[@]})) || { echo "the package has no modules" && exit 1; }
  release=${releases[0]##*/}
}

# An emulated CPU would spend seconds of every boot on this.
decompress_modules() {
  step "decompressing modules"
  local format
  for format in xz:xz gz:gzip zst:zstd; do
    find "$tree/usr/lib/modules" -name "*.ko.${format%:*}" -print0 |
      xargs -0 -r -n 64 -P "$(nproc)" "${format#*:}" --decompress --quiet
  done
  find "$tree/usr/lib/modules" -name '*.ko.zst' -delete
}

# Makes a disk of the modules, and sets aside the few that the initramfs needs to reach it.
pack_modules() {
  step "indexing modules"
  depmod --basedir "$tree" "$release"

  mkdir boot-modules
  # A kernel that lacks one of them is refused later, by the name of its option.
  { modprobe --dirname "$tree" --set-version "$release" --config /dev/null --show-depends \
    --all virtio_pci virtio_blk virtio_console ext4 || true; } |
    sed -n 's/^insmod \(.*\.ko\) *$/\1/p' | awk '!seen[$0]++' >work/load-order
  local position=10 module
  while read -r module; do
    cp "$module" "boot-modules/$((position++))-${module##*/}"
  done <work/load-order

  make_disk "$tree/usr/lib/modules" modules.ext4 "$(($(du -s -BG "$tree" | cut -d G -f 1) + 1))G"
}
