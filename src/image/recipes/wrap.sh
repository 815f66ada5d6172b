# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# For the recipes that run Debian's own compiler.

# Makes each program in $tree start through the tree's own loader, so that it runs on any host.
# They find the tree at $TOOLCHAIN, so it can move.
wrap_programs() {
  local libraries=usr/lib/x86_64-linux-gnu program
  while IFS= read -r -d '' program; do
    cmp --silent --bytes 4 "$program" "$tree/$libraries/libc.so.6" || continue
    mv "$program" "$program.elf"
    # shellcheck disable=SC2016 # the wrapper expands them
    printf '#!/bin/sh\nexec "$TOOLCHAIN/%s" --library-path "$TOOLCHAIN/%s" "$TOOLCHAIN/%s" "$@"\n' \
      "$libraries/ld-linux-x86-64.so.2" "$libraries" "${program#"$tree"/}.elf" >"$program"
    chmod +x "$program"
  done < <(find "$tree"/usr/{bin,lib/gcc*,libexec*,lib/linux-kbuild-*} \
    -type f -executable ! -name '*.so*' ! -name '*.elf' -print0)
}
