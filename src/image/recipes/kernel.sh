# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# kernel.sh ARCH BACKPORTS: a stock Debian kernel with its modules. A recipe ahead of this one
# may name $more_packages, and then defines add_modules.
unpack "$architecture" "$2" "linux-image-$architecture" "${more_packages[@]}"

find_modules
images=("$tree"/boot/vmlinuz-* "$tree"/usr/lib/modules/*/vmlinuz)
cp "${images[0]}" vmlinuz
decompress_modules
((${#more_packages[@]} == 0)) || add_modules "$tree/usr/lib/modules/$release"
pack_modules

echo "$release ($(sed -n "s/^linux-image-$architecture\(:.*\)\?\t//p" packages))" >version
