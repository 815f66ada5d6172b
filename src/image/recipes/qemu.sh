# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# qemu.sh ARCH PROGRAM: stock QEMU with its own libraries, so that it runs on any host distribution.
program=$2
if [[ $architecture == arm64 ]]; then package=qemu-system-arm; else package=qemu-system-x86; fi
unpack amd64 "src:qemu src:seabios" "$package" seabios

mkdir bin loader share
mv "$tree/usr/bin/$program" bin/
mv "$tree/usr/lib/x86_64-linux-gnu" lib
mv "$tree"/usr/share/{qemu,seabios} share/

# The process takes its name from the loader.
cp lib/ld-linux-x86-64.so.2 "loader/$program"

cat >"$program" <<'LAUNCHER'
#!/bin/sh
here=${0%/*} program=${0##*/}
QEMU_MODULE_DIR=$here/lib/qemu exec "$here/loader/$program" --library-path "$here/lib" \
  "$here/bin/$program" -L "$here/share/qemu" -L "$here/share/seabios" "$@"
LAUNCHER
chmod +x "$program"

sed -n "s/^$package\t//p" packages >version
