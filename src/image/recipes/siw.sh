# shellcheck shell=bash disable=SC2034 # kernel.sh follows, and uses these
# Builds siw from Debian's source against the stock headers, with Debian's own compiler.
more_packages=(linux-headers-amd64 linux-source make)
# Kbuild cannot take a path with a space, which the cache's may have.
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

# Makes each program start through the tree's own loader, so that it runs on any host.
wrap_programs() {
  local libraries=$tree/usr/lib/x86_64-linux-gnu program
  while IFS= read -r -d '' program; do
    cmp --silent --bytes 4 "$program" "$libraries/libc.so.6" || continue
    mv "$program" "$program.elf"
    printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' \
      "$libraries/ld-linux-x86-64.so.2" "$libraries" "$program.elf" >"$program"
    chmod +x "$program"
  done < <(find "$tree"/usr/{bin,lib/gcc*,libexec*,lib/linux-kbuild-*} \
    -type f -executable ! -name '*.so*' ! -name '*.elf' -print0)
}

add_modules() {
  step "building siw"
  local source=$tree/siw headers=$tree/usr/src/linux-headers-${1##*/}
  mkdir "$source"
  tar -xf "$tree"/usr/src/linux-source-*.tar.xz -C "$source" --strip-components 5 \
    --wildcards '*/drivers/infiniband/sw/siw/*'
  # Intel's drivers refuse an MPA v2 request that does not ask for this.
  sed -i 's/^const bool peer_to_peer;/const bool peer_to_peer = true;/' "$source/siw_main.c"
  grep -q 'peer_to_peer = true' "$source/siw_main.c"

  # Debian's dispatchers would start these without the loader.
  find "$tree"/usr/lib/linux-kbuild-* \( -name '*.real-x86' -o -name '*.real-lsb-64' \) \
    -exec bash -c 'mv "$1" "${1%.real-*}"' - {} \;
  wrap_programs
  sed -i -E "s#( |=)/usr/src/#\1$tree/usr/src/#" "$headers/Makefile"
  PATH=$tree/usr/bin:$PATH make -s -j "$(nproc)" -C "$headers" MAKE=make M="$source" \
    CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
  install -D -m 644 "$source/siw.ko" "$1/extra/siw.ko"
}
