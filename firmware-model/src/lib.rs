//! What emulated RDMA cards share: PCI, DMA, keys, transports, the wire and the clock.
