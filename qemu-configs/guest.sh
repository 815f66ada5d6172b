#!/bin/sh
# Boots your own guest with a card. The arguments are one line from `vrnic serve`, which sets the
# machine, its shared memory and the card, and any more that you want. Writes to DISK are discarded.
#
#   vrnic serve --device connectx5          # prints LINE; leave it running
#   KERNEL=vmlinuz INITRD=initrd.img DISK=root.raw qemu-configs/guest.sh LINE
#
# For an arm64 guest, also set QEMU=qemu-system-aarch64 CPU=neoverse-n1 CONSOLE=ttyAMA0.
# An x722 needs two CPUs: SMP=2.
#
# Under TCG, maxcpus makes the guest's atomic instructions atomic on the host, and init_on_alloc
# keeps QEMU from running stale code in a page that the card has written.
exec "${QEMU:-qemu-system-x86_64}" \
  -nodefaults -display none -serial stdio \
  -accel "${ACCEL:-tcg}" -cpu "${CPU:-max}" -smp "${SMP:-1,maxcpus=2}" \
  -kernel "${KERNEL:?}" -initrd "${INITRD:?}" \
  -append "console=${CONSOLE:-ttyS0} root=/dev/vda init_on_alloc=1 ${APPEND-}" \
  -drive "if=none,id=disk,format=raw,snapshot=on,file=${DISK:?}" \
  -device virtio-blk-pci,drive=disk,addr=0x10 \
  "$@"
