# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# own-kernel.sh: takes the kernel at $KERNEL, a tree that is built or a package, into the cache. Its
# folder stays between runs, so that only what has changed is copied again.
if [[ -d $KERNEL ]]; then
  release=$(<"$KERNEL/include/config/kernel.release")
  config=$KERNEL/.config
  if grep -q ^CONFIG_ARM64=y "$config"; then image=arm64/boot/Image; else image=x86/boot/bzImage; fi
  image=$KERNEL/arch/$image
  # Before Linux 6.2 this list named the modules, and since then their objects.
  mapfile -t objects < <(sed 's/\.k\?o$/.ko/' "$KERNEL/modules.order")
  stamp=$(cd "$KERNEL" && stat -c '%n %s %y' "$image" .config "${objects[@]}" | sha256sum)
else
  stamp=$(sha256sum <"$KERNEL")
fi
[[ ! -e version || $(<version) != *"${stamp::12})" ]] || exit 0
rm -f version

if [[ -d $KERNEL ]]; then
  step "taking the modules"
  rm -rf "$tree"
  modules=$tree/usr/lib/modules/$release
  mkdir -p "$modules/kernel" stripped
  for object in "${objects[@]}"; do
    copy=stripped/${object##*/}
    if [[ $KERNEL/$object -nt $copy || $KERNEL/$object -ot $copy ]]; then
      "${CROSS_COMPILE-}strip" --strip-debug -o "$copy" "$KERNEL/$object"
      touch -r "$KERNEL/$object" "$copy"
    fi
    ln "$copy" "$modules/kernel/"
  done
  cp "$KERNEL"/modules.{order,builtin,builtin.modinfo} "$modules/"
  ln -s usr/lib "$tree/lib"
  # For the lines in stack traces.
  ln -sfn "$KERNEL" source
else
  step "unpacking the package"
  rm -rf "$tree"
  mkdir -p "$tree"
  if [[ $KERNEL == *.deb ]]; then dpkg-deb --extract "$KERNEL" "$tree"; else tar -xf "$KERNEL" -C "$tree"; fi
  find_modules
  configs=("$tree"/boot/config-* "$tree"/usr/lib/modules/*/config)
  images=("$tree"/boot/vmlinuz-* "$tree"/usr/lib/modules/*/vmlinuz)
  ((${#configs[@]} && ${#images[@]})) || { echo "the package has no kernel with its config" && exit 1; }
  config=${configs[0]} image=${images[0]}
  decompress_modules
fi

# A guest that is still running keeps the old files.
rm -rf vmlinuz modules.ext4 boot-modules
cp "$image" vmlinuz
cp "$config" config
pack_modules
echo "$release (own, ${stamp::12})" >version
