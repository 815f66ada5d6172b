# shellcheck shell=bash
# compiler.sh: the guests' compiler, with all else that rdma-core needs, to run on the host.
tree=$PWD/toolchain
unpack amd64 "" gcc libc6-dev cmake ninja-build pkgconf libnl-3-dev libnl-route-3-dev libudev-dev \
  python3-dev cython3
# The C library's linker scripts name these.
ln -sfn usr/lib "$tree/lib"
ln -sfn usr/lib64 "$tree/lib64"
wrap_programs
sed -n 's/^gcc\t/gcc /p' packages >version
