# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# kernel.sh ARCH BACKPORTS: a stock Debian kernel, a disk with its modules, and the few modules that
# the initramfs needs to reach that disk. A recipe ahead of this one may name $more_packages, and
# then defines add_modules.
unpack "$architecture" "$2" "linux-image-$architecture" "${more_packages[@]}"

# Bullseye's packages still use /lib.
if [[ -d $tree/lib/modules && ! -L $tree/lib ]]; then
  mkdir -p "$tree/usr/lib"
  cp -al "$tree"/lib/* "$tree/usr/lib/"
  rm -r "${tree:?}/lib"
fi
[[ -e $tree/lib ]] || ln -s usr/lib "$tree/lib"
modules=("$tree"/usr/lib/modules/*)
release=${modules[0]##*/}
images=("$tree"/boot/vmlinuz-* "$tree"/usr/lib/modules/*/vmlinuz)
cp "${images[0]}" vmlinuz

# An emulated CPU would spend seconds of every boot on this.
step "decompressing modules"
find "${modules[0]}" -name '*.ko.xz' -print0 | xargs -0 -r -n 64 -P "$(nproc)" xz --decompress

((${#more_packages[@]} == 0)) || add_modules "${modules[0]}"

step "indexing modules"
depmod --basedir "$tree" "$release"

mkdir boot-modules
modprobe --dirname "$tree" --set-version "$release" --config /dev/null --show-depends \
  --all virtio_pci virtio_blk virtio_console ext4 |
  sed -n 's/^insmod \(.*\.ko\) *$/\1/p' | awk '!seen[$0]++' >work/load-order
position=10
while read -r module; do
  cp "$module" "boot-modules/$((position++))-${module##*/}"
done <work/load-order

make_disk "$tree/usr/lib/modules" modules.ext4 2G

echo "$release ($(sed -n "s/^linux-image-$architecture\(:.*\)\?\t//p" packages))" >version
