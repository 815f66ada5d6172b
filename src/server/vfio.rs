//! A card's vfio-user socket. Nothing else knows the `vfio_user` crate.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use firmware_model::Lab;
use firmware_model::memory::{Mapping, Ram};
use firmware_model::pci::Identity;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use super::Event;
use super::host::Host;
use super::interrupts::{Interrupts, Pin};

/// Once a driver runs, firmware or the kernel has written within this much of the start of RAM.
const SURELY_WRITTEN: usize = 16 << 20;
/// QEMU's flag to unmap everything; the crate has another bit for it.
const UNMAP_ALL: u32 = 1 << 1;
const UNMASK_BY_EVENTFD: u32 = VFIO_IRQ_SET_ACTION_UNMASK | VFIO_IRQ_SET_DATA_EVENTFD;
const NOT_SHARED: &str = "guest memory is not shared, so the card cannot reach it; start QEMU with \
    `-object memory-backend-memfd,id=mem,size=SIZE,share=on -machine memory-backend=mem`";

/// Serves one QEMU after another, until the lab stops.
pub fn serve(host: &Arc<Host>, node: usize, listener: UnixListener, runtime: &Handle) {
    let identity = host.inspect(|lab| lab.identity(node));
    let server = vfio_user::Server::from_owned_fd(
        listener.into(),
        true,
        irqs(&identity),
        regions(&identity),
    );
    while !host.is_stopping() {
        let mut connection = Connection {
            host,
            node,
            files: HashMap::new(),
            stage: Stage::Silent,
            runtime,
            unmasking: JoinSet::new(),
        };
        match host.contain(node, || server.run(&mut connection)) {
            Some(Err(error @ vfio_user::Error::SocketAccept(_))) => {
                return host.fail(node, error.to_string());
            }
            // A QEMU that is killed ends its connection with an error.
            Some(Err(error)) => tracing::debug!(node, "the vfio-user connection ended: {error}"),
            Some(Ok(())) | None => {}
        }
        connection.close();
    }
}

fn irqs(identity: &Identity) -> Vec<IrqInfo> {
    let count = |index| match index {
        VFIO_PCI_INTX_IRQ_INDEX => identity.has_intx.into(),
        VFIO_PCI_MSIX_IRQ_INDEX => identity.msix.vectors.into(),
        // QEMU warns if there is none. It is never signalled, since that would stop the guest.
        VFIO_PCI_ERR_IRQ_INDEX => 1,
        _ => 0,
    };
    (0..VFIO_PCI_NUM_IRQS)
        .map(|index| IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count: count(index),
        })
        .collect()
}

/// No region can be mapped: one that could would make QEMU wait for every write to the others.
fn regions(identity: &Identity) -> Vec<ServerRegion> {
    let region = |index| {
        let bar = identity
            .bars
            .iter()
            .find(|bar| u32::from(bar.index) == index);
        let size = if index == VFIO_PCI_CONFIG_REGION_INDEX {
            identity.config_size() as u64
        } else {
            bar.map_or(0, |bar| bar.size)
        };
        let flags = if size > 0 {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        } else {
            0
        };
        let argsz = size_of::<vfio_region_info>() as u32;
        let region_info = vfio_region_info {
            argsz,
            flags,
            index,
            size,
            ..Default::default()
        };
        ServerRegion {
            region_info,
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

#[derive(PartialEq)]
enum Stage {
    Silent,
    Connected,
    /// A driver has written to a BAR.
    Driven,
    ReportedUnshared,
}

struct Connection<'a> {
    host: &'a Arc<Host>,
    node: usize,
    /// Guest RAM, by device and inode.
    files: HashMap<(u64, u64), Arc<Ram>>,
    stage: Stage,
    runtime: &'a Handle,
    /// Has the task of [`unmask_on`], and ends it when dropped.
    unmasking: JoinSet<io::Result<()>>,
}

impl Connection<'_> {
    fn with_interrupts(&self, change: impl FnOnce(&mut Interrupts)) {
        self.host.with_interrupts(self.node, change);
    }

    fn ram(&mut self, file: File) -> io::Result<Arc<Ram>> {
        let metadata = file.metadata()?;
        Ok(match self.files.entry((metadata.dev(), metadata.ino())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Ram::map(file)?).clone(),
        })
    }

    /// With `share=off` QEMU still sends its memory file, but the guest runs on a private copy.
    /// Only the file's blankness gives that away.
    fn check_sharing(&mut self, missed_dma: bool) {
        let is_blank = self.stage == Stage::Connected
            && self.files.values().all(|ram| ram.is_blank(SURELY_WRITTEN));
        if self.stage != Stage::ReportedUnshared {
            self.stage = if is_blank || missed_dma {
                Stage::ReportedUnshared
            } else {
                Stage::Driven
            };
            if self.stage == Stage::ReportedUnshared {
                self.host.fail(self.node, NOT_SHARED.into());
            }
        }
    }

    fn close(mut self) {
        self.host.inspect(|lab| {
            lab.reset(self.node);
            lab.memory(self.node).unmap(0, u64::MAX);
        });
        self.with_interrupts(|interrupts| {
            interrupts.forget_pending();
            interrupts.unassign_all();
            interrupts.change_pin(|pin| *pin = Pin::default());
        });
        self.files.clear();
        if self.stage != Stage::Silent {
            self.host.report(Event::Disconnected(self.node));
        }
    }
}

/// KVM signals this eventfd at the end of each interrupt, and QEMU then sends no message.
async fn unmask_on(eventfd: File, host: Arc<Host>, node: usize) -> io::Result<()> {
    // QEMU has made it non-blocking, and it reads as a pipe does.
    let mut eventfd = pipe::Receiver::from_file_unchecked(eventfd)?;
    loop {
        eventfd.read_u64().await?;
        host.with_interrupts(node, |it| it.change_pin(|pin| pin.is_masked = false));
    }
}

/// Nothing here fails a request: the crate would answer even a posted write, and lose the cause.
impl ServerBackend for Connection<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        if self.stage == Stage::Silent {
            self.stage = Stage::Connected;
            self.host.report(Event::Connected(self.node));
        }
        self.host.read(self.node, |lab| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => lab.read_config(self.node, offset, data),
            bar => lab.read_bar(self.node, bar as u8, offset, data),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let node = self.node;
        if region == VFIO_PCI_CONFIG_REGION_INDEX {
            if self
                .host
                .inspect(|lab| lab.write_config(node, offset, data))
            {
                self.with_interrupts(Interrupts::forget_pending);
            }
            return Ok(());
        }
        let mut missed_dma = false;
        self.host.post(node, |lab| {
            lab.write_bar(node, region as u8, offset, data);
            missed_dma = lab.memory(node).take_unshared_access().is_some();
        });
        self.check_sharing(missed_dma);
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let writable = flags.contains(DmaMapFlags::WRITE);
        let map = |lab: &mut Lab, backing, node| {
            lab.memory(node).map(Mapping {
                address,
                size,
                backing,
                writable,
            })
        };
        let ram = file.map(|file| self.ram(file)).transpose();
        let mapped = ram.and_then(|ram| {
            self.host
                .inspect(|lab| map(lab, ram.map(|ram| (ram, offset)), self.node))
        });
        // A read-only file, such as a firmware image, is no loss.
        if let Err(error) = mapped
            && writable
        {
            self.host.fail(
                self.node,
                format!("cannot map guest memory at {address:#x}: {error}"),
            );
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let (address, size) = if flags.bits() & UNMAP_ALL == 0 {
            (address, size)
        } else {
            (0, u64::MAX)
        };
        self.host.inspect(|lab| lab.unmap(self.node, address, size));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.host.inspect(|lab| lab.reset(self.node));
        self.with_interrupts(Interrupts::forget_pending);
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        first: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        let action = flags & VFIO_IRQ_SET_ACTION_TYPE_MASK;
        if (index, flags) == (VFIO_PCI_INTX_IRQ_INDEX, UNMASK_BY_EVENTFD) {
            self.unmasking = JoinSet::new();
            for eventfd in eventfds {
                let task = unmask_on(eventfd, self.host.clone(), self.node);
                self.unmasking.spawn_on(task, self.runtime);
            }
            return Ok(());
        }
        self.with_interrupts(|interrupts| match (index, action) {
            (VFIO_PCI_MSIX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) if count == 0 => {
                interrupts.unassign_all()
            }
            (VFIO_PCI_MSIX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                interrupts.assign(first as usize, count as usize, eventfds)
            }
            (VFIO_PCI_INTX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                interrupts.change_pin(|pin| {
                    (pin.eventfd, pin.is_masked) = (eventfds.into_iter().next(), false)
                });
            }
            (VFIO_PCI_INTX_IRQ_INDEX, action) if flags & VFIO_IRQ_SET_DATA_NONE != 0 => {
                interrupts.change_pin(|pin| pin.is_masked = action == VFIO_IRQ_SET_ACTION_MASK);
            }
            _ => {}
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use super::*;
    use crate::lab::{self, Guest};
    use crate::server::{Paths, Server};
    use crate::sockets::Sockets;

    /// It plays QEMU's part under KVM, with sockets for its eventfds.
    #[test]
    fn intx_is_raised_again_once_an_eventfd_unmasks_it() {
        let (mut plan, sockets) = (lab::Lab::default(), Sockets::temporary().unwrap());
        plan.guests.push(Guest::with_cards("tavor").unwrap());
        let (server, _) = Server::start(&plan, &sockets, Paths::default()).unwrap();
        let mut qemu = vfio_user::Client::new(&server.nodes[0].socket).unwrap();
        let [mut trigger, mut unmask] = [VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_ACTION_UNMASK]
            .map(|action| {
                let (own, given) = UnixStream::pair().unwrap();
                given.set_nonblocking(true).unwrap();
                own.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
                let flags = action | VFIO_IRQ_SET_DATA_EVENTFD;
                qemu.set_irqs(VFIO_PCI_INTX_IRQ_INDEX, flags, 0, 1, &[given.as_raw_fd()])
                    .unwrap();
                own
            });
        (server.host).with_interrupts(0, |it| it.change_pin(|pin| pin.is_asserted = true));
        for _ in 0..3 {
            trigger.read_exact(&mut [0; 8]).unwrap();
            unmask.write_all(&1u64.to_ne_bytes()).unwrap();
        }
    }
}
