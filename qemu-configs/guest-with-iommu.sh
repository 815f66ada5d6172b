#!/bin/sh
# Like guest.sh, with the card behind an IOMMU that translates, so that a stray DMA is refused.
#
#   vrnic serve --device connectx5          # prints LINE; leave it running
#   KERNEL=vmlinuz INITRD=initrd.img DISK=root.raw qemu-configs/guest-with-iommu.sh LINE
#
# The IOMMU must come before the card. Only with caching-mode does QEMU tell vrnic of each mapping.
exec "${QEMU:-qemu-system-x86_64}" \
  -nodefaults -display none -serial stdio \
  -accel "${ACCEL:-tcg}" -cpu max -smp "${SMP:-1,maxcpus=2}" \
  -device intel-iommu,caching-mode=on \
  -kernel "${KERNEL:?}" -initrd "${INITRD:?}" \
  -append "console=ttyS0 root=/dev/vda init_on_alloc=1 intel_iommu=on ${APPEND-}" \
  -drive "if=none,id=disk,format=raw,snapshot=on,file=${DISK:?}" \
  -device virtio-blk-pci,drive=disk,addr=0x10 \
  "$@"
