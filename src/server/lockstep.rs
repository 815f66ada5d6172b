//! Keeps the guests' clocks in step with the lab's. `src/plugin/lib.rs` is the other end.
//!
//! Time moves in rounds. While all guests stand still, the lab runs a little ahead and says how far
//! they may go. Each runs until then, or until it writes a register, and reports its time.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Instant;
use std::{process, thread};

use anyhow::{Context, Result};
use firmware_model::clock::Time;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use super::host::Host;

const PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/lockstep.so"));

/// What a QEMU needs to follow the lab's clock.
#[derive(Clone, Debug)]
pub struct Tether {
    pub plugin: PathBuf,
    pub socket: PathBuf,
}

/// A path from which QEMU can load the plugin while this process lives. It is in memory, since
/// folders for temporary files often forbid code.
pub fn plugin() -> Result<&'static Path> {
    static PATH: OnceLock<io::Result<PathBuf>> = OnceLock::new();
    let path = PATH.get_or_init(|| {
        let mut file = File::from(memfd_create("vrnic-lockstep", MemfdFlags::CLOEXEC)?);
        file.write_all(PLUGIN)?;
        Ok(format!("/proc/{}/fd/{}", process::id(), file.into_raw_fd()).into())
    });
    path.as_deref().context("cannot unpack the QEMU plugin")
}

/// For each node, the connection that stops its guest before its time.
pub struct Halts(Vec<Mutex<Option<UnixStream>>>);

impl Halts {
    pub fn new(nodes: usize) -> Self {
        Self((0..nodes).map(|_| Mutex::default()).collect())
    }

    /// The guest will stop after the instruction that it is in.
    pub fn halt(&self, node: usize) -> io::Result<()> {
        let connection = self.0[node].lock();
        let mut plugin = connection.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        plugin.write_all(&[0])?;
        plugin.read_exact(&mut [0])
    }
}

/// A guest that stands still, and waits to be told its next stop.
pub struct Guest {
    node: usize,
    stops: UnixStream,
    /// What its own clock reads.
    clock: Time,
    /// The lab's time when that read zero.
    start: Time,
}

impl Guest {
    fn now(&self) -> Time {
        self.start + self.clock
    }

    fn run_to(&mut self, stop: Time) -> io::Result<()> {
        let nanoseconds = (stop - self.start).as_nanos() as u64;
        self.stops.write_all(&nanoseconds.to_ne_bytes())
    }

    fn await_stop(&mut self) -> io::Result<()> {
        let mut nanoseconds = [0; 8];
        self.stops.read_exact(&mut nanoseconds)?;
        self.clock = Time::from_nanos(u64::from_ne_bytes(nanoseconds));
        Ok(())
    }
}

/// Takes one QEMU after another for a node, and hands each over once its guest is about to run.
pub fn admit(host: &Host, node: usize, listener: &UnixListener, conductor: &Sender<Guest>) {
    let accept = || listener.accept().ok().filter(|_| !host.is_stopping());
    while let Some((stops, _)) = accept()
        && let Some((halts, _)) = accept()
    {
        *host.halts.0[node].lock() = Some(halts);
        let mut guest = Guest {
            node,
            stops,
            clock: Time::ZERO,
            start: Time::ZERO,
        };
        if guest.await_stop().is_ok() {
            conductor.send(guest).ok();
        }
    }
}

/// Leads the rounds until the lab stops. A QEMU that has gone just leaves them.
pub fn conduct(host: &Host, nodes: usize, arrivals: &Receiver<Guest>) {
    let (mut guests, mut slowest) = (Vec::<Guest>::new(), Time::ZERO);
    let mut round_began = Instant::now();
    while !host.is_stopping() {
        let awaited = guests.is_empty().then(|| arrivals.recv().ok()).flatten();
        for guest in awaited.into_iter().chain(arrivals.try_iter()) {
            let start = slowest;
            guests.push(Guest { start, ..guest });
        }
        let before = slowest;
        slowest = guests.iter().map(Guest::now).min().unwrap_or(slowest);
        // Idle guests would race ahead of their disks, their consoles and their user.
        thread::sleep((slowest - before).saturating_sub(round_began.elapsed()));
        round_began = Instant::now();

        let stop = host.contain(0, || {
            host.inspect(|lab| {
                for node in 0..nodes {
                    let guest = guests.iter().find(|guest| guest.node == node);
                    lab.reach(node, guest.map_or(slowest, Guest::now));
                }
                lab.run_ahead(slowest)
            })
        });
        let Some(stop) = stop else { return };
        guests.retain_mut(|guest| guest.now() >= stop || guest.run_to(stop).is_ok());
        guests.retain_mut(|guest| guest.now() >= stop || guest.await_stop().is_ok());
    }
}
