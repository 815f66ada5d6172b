# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# Stock QEMU with its own libraries, so that it runs on any host distribution.
unpack amd64 "src:qemu src:seabios" qemu-system-x86

mkdir bin loader share
mv "$tree/usr/bin/qemu-system-x86_64" bin/
mv "$tree/usr/lib/x86_64-linux-gnu" lib
mv "$tree"/usr/share/{qemu,seabios} share/

# The process takes its name from the loader.
cp lib/ld-linux-x86-64.so.2 loader/qemu-system-x86_64

cat >qemu-system-x86_64 <<'LAUNCHER'
#!/bin/sh
here=${0%/*}
QEMU_MODULE_DIR=$here/lib/qemu exec "$here/loader/qemu-system-x86_64" --library-path "$here/lib" \
  "$here/bin/qemu-system-x86_64" -L "$here/share/qemu" -L "$here/share/seabios" "$@"
LAUNCHER
chmod +x qemu-system-x86_64

sed -n 's/^qemu-system-x86\t//p' packages >version
