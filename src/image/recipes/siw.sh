# shellcheck shell=bash disable=SC2034 # kernel.sh follows, and uses these
# Builds siw from Debian's source against the stock headers, with Debian's own compiler.
more_packages=(linux-headers-amd64 linux-source make)
# Kbuild cannot take a path with a space, which the cache's may have.
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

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
  TOOLCHAIN=$tree PATH=$tree/usr/bin:$PATH make -s -j "$(nproc)" -C "$headers" MAKE=make M="$source" \
    CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
  install -D -m 644 "$source/siw.ko" "$1/extra/siw.ko"
}
