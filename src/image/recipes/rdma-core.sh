# shellcheck shell=bash disable=SC2154 # common.sh sets $tree
# rdma-core.sh: builds the rdma-core at $SOURCE with the compiler at $TOOLCHAIN, and packs all that it
# installs. Its folder stays between runs, so that only what has changed is built again.
export PATH=$TOOLCHAIN/usr/bin:$PATH PKG_CONFIG_SYSROOT_DIR=$TOOLCHAIN
export PKG_CONFIG_LIBDIR=$TOOLCHAIN/usr/lib/x86_64-linux-gnu/pkgconfig

if [[ ! -e build/build.ninja ]]; then
  step "configuring"
  cmake -G Ninja -S "$SOURCE" -B build -DNO_MAN_PAGES=1 \
    -DCMAKE_SYSROOT="$TOOLCHAIN" -DCMAKE_C_COMPILER="$TOOLCHAIN/usr/bin/gcc" \
    -DPYTHON_EXECUTABLE="$TOOLCHAIN/usr/bin/python3" -DCMAKE_C_FLAGS_RELWITHDEBINFO=-O1 \
    -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_LIBDIR=lib/x86_64-linux-gnu \
    -DCMAKE_INSTALL_SYSCONFDIR=/etc -DCMAKE_INSTALL_RUNDIR=/run \
    -DCMAKE_INSTALL_PYTHON_ARCH_LIB=/usr/lib/python3/dist-packages \
    -DCMAKE_INSTALL_SYSTEMD_SERVICEDIR=/usr/lib/systemd/system \
    -DCMAKE_INSTALL_UDEV_RULESDIR=/usr/lib/udev/rules.d
fi
step "compiling"
rm -rf "$tree"
DESTDIR=$tree ninja --quiet -C build install >work/log || { grep -v '^-- ' work/log && exit 1; }

mkdir -p "$tree/opt/rdma-core"
cp -R "$SOURCE/tests" "$tree/opt/rdma-core/"
rm -rf "${tree:?}/usr/share"
tar -c --sort=name --mtime=@0 --owner=0 --group=0 -f work/files.tar -C "$tree" .
mv work/files.tar files.tar
stamp=$(sha256sum <files.tar)
echo "$(sed -n 's/^set(PACKAGE_VERSION "\(.*\)")/\1/p' "$SOURCE/CMakeLists.txt") (own, ${stamp::12})" >version
