//! What a guest does to its card over the PCI bus: config space, registers, DMA maps and resets.

use super::{Function, Input, Lab, Output};
use crate::contract::Check;
use crate::hook::{Kind, Signal};
use crate::memory::GuestMemory;
use crate::pci::{ConfigSpace, Identity, RegisterAccess};

impl Lab {
    pub fn identity(&mut self, node: usize) -> Identity {
        self.function(node).card.identity()
    }

    /// The card's view of guest memory. No train refers to it between calls, so ranges can be
    /// unmapped at any time.
    pub fn memory(&mut self, node: usize) -> &mut GuestMemory {
        &mut self.function(node).memory
    }

    /// The guest has taken a range away from the card.
    pub fn unmap(&mut self, node: usize, address: u64, size: u64) {
        self.clear_bus(node);
        let (_, mut cx) = self.enter(node);
        // A driver's unmaps come one mapping at a time. A wider one is the IOMMU being turned off.
        if cx.memory.is_bus_master()
            && cx.memory.is_one_mapping(address, size)
            && let Some((page, user)) = cx.lab.ledgers[node].a_user_in(address..address + size)
        {
            cx.violation(
                Check::UnmapInUse,
                user,
                format_args!("its page at {page:#x} is unmapped"),
            );
        }
        self.memory(node).unmap(address, size);
    }

    pub fn read_config(&mut self, node: usize, offset: u64, data: &mut [u8]) {
        match self.function(node) {
            function if function.is_gone => data.fill(0xff),
            function => function.config.read(offset, data),
        }
    }

    /// Returns whether the write reset the function.
    pub fn write_config(&mut self, node: usize, offset: u64, data: &[u8]) -> bool {
        self.record(|| Input::WriteConfig {
            node,
            offset,
            data: data.into(),
        });
        self.clear_bus(node);
        let function = self.function(node);
        let resets = !function.is_gone && function.config.write(offset, data);
        function
            .memory
            .set_bus_master(function.config.is_bus_master());
        let is_asserted = function.config.asserts_intx();
        self.shared.outputs.push(Output::Intx { node, is_asserted });
        if resets {
            self.reset(node);
        }
        resets
    }

    /// Resets the card and its config space. DMA maps stay, since QEMU does not send them again.
    pub fn reset(&mut self, node: usize) {
        self.record(|| Input::Reset { node });
        self.clear_bus(node);
        let function = self.function(node);
        function.config = ConfigSpace::new(&function.card.identity());
        function.memory.set_bus_master(false);
        self.reset_card(node);
        self.enter(node)
            .1
            .admit(&mut Signal::new(Kind::PowerOn, "reset"));
        self.deliver();
    }

    pub(super) fn reset_card(&mut self, node: usize) {
        if let Some(timing) = &mut self.shared.timing {
            timing.forget_commands(node);
        }
        let (card, mut cx) = self.enter(node);
        card.reset();
        cx.objects_lost();
        cx.clear_intx();
        if cx.is_infiniband {
            cx.reset_ib_port();
        }
    }

    pub fn read_bar(&mut self, node: usize, bar: u8, offset: u64, data: &mut [u8]) {
        self.record(|| Input::ReadBar {
            node,
            bar,
            offset,
            size: data.len(),
        });
        self.take_registers(node, true);
        self.memory(node).finish_copy();
        let &mut Function {
            is_gone,
            registers: map,
            ..
        } = self.function(node);
        let (card, mut cx) = self.enter(node);
        for (chunk, offset) in data.chunks_mut(8).zip((offset..).step_by(8)) {
            let value = if is_gone {
                u64::MAX
            } else {
                card.read(&mut cx, bar, offset, chunk.len())
            };
            let mut access = RegisterAccess {
                map,
                write: false,
                bar,
                offset,
                size: chunk.len(),
                value,
            };
            let value = if cx.admit(&mut access) {
                access.value
            } else {
                u64::MAX
            };
            chunk.copy_from_slice(&value.to_le_bytes()[..chunk.len()]);
        }
    }

    /// In a timed lab, the write starts on its way at the guest's next known time.
    pub fn write_bar(&mut self, node: usize, bar: u8, offset: u64, data: &[u8]) {
        self.record(|| Input::WriteBar {
            node,
            bar,
            offset,
            data: data.into(),
        });
        let map = self.function(node).registers;
        for (chunk, offset) in data.chunks(8).zip((offset..).step_by(8)) {
            let value = u64::from_le_bytes(crate::layout::zero_extended(chunk));
            let access = RegisterAccess {
                map,
                write: true,
                bar,
                offset,
                size: chunk.len(),
                value,
            };
            match &mut self.shared.timing {
                Some(timing) => timing.post_register(node, access),
                None => self.write_register(node, access),
            }
        }
        self.deliver();
    }

    #[inline]
    pub(super) fn write_register(&mut self, node: usize, access: RegisterAccess) {
        let is_gone = self.function(node).is_gone;
        let (card, mut cx) = self.enter(node);
        if let Some(access) = cx.gate(access).passed().filter(|_| !is_gone) {
            access.apply(card, &mut cx);
        }
    }
}
