//! What packets contend for: the bus, processing units and caches.

use indexmap::IndexSet;
use oorandom::Rand32;
use rustc_hash::FxBuildHasher;

use super::Parameter::*;
use super::{Picos, Profile, Scale};

/// Serves one thing at a time, in the order of asking.
#[derive(Clone, Default)]
pub struct Server {
    pub free_at: Picos,
}

impl Server {
    /// When work that takes `cost`, and can start `at`, is done.
    pub fn book(&mut self, at: Picos, cost: Picos) -> Picos {
        self.free_at = self.free_at.max(at) + cost;
        self.free_at
    }
}

pub struct Bus {
    /// Towards memory, and on PCIe a second one back.
    directions: Vec<Server>,
    per_byte: f64,
    max_payload: usize,
    request_bytes: usize,
    completion_bytes: usize,
    /// All that a cache miss costs: its few bytes do not wait their turn.
    pub read_latency: Picos,
    pub crossing: Picos,
    /// Without it, two polling guests lock into whichever rhythm they happen to start in.
    pub jitter: Picos,
}

impl Bus {
    /// PCIe's default for the most that one request may read.
    const READ_REQUEST: usize = 512;

    pub fn new(profile: &Profile, scale: Scale) -> Self {
        Self {
            directions: vec![Server::default(); profile[BusDirections] as usize],
            per_byte: scale.per_byte(profile[BusLanes] * profile[BusLaneGbps]),
            max_payload: profile[BusMaxPayload] as usize,
            request_bytes: profile[BusRequestBytes] as usize,
            completion_bytes: profile[BusCompletionBytes] as usize,
            read_latency: scale.nanos(profile[BusReadNs]),
            jitter: scale.nanos(profile[BusJitterNs]),
            crossing: scale.nanos(profile[BusCrossingNs]),
        }
    }

    fn carry(&mut self, direction: usize, at: Picos, bytes: usize) -> Picos {
        let direction = direction % self.directions.len();
        self.directions[direction].book(at, (bytes as f64 * self.per_byte) as Picos)
    }

    /// When the last byte has left the card. It is in memory one crossing later.
    pub fn write(&mut self, at: Picos, bytes: usize) -> Picos {
        let overhead = bytes.div_ceil(self.max_payload) * self.request_bytes;
        self.carry(0, at, bytes + overhead)
    }

    /// When the card has the last byte.
    pub fn read(&mut self, at: Picos, bytes: usize) -> Picos {
        let requests = bytes.div_ceil(self.max_payload.max(Self::READ_REQUEST));
        let asked = self.carry(0, at, requests * self.request_bytes);
        let overhead = bytes.div_ceil(self.max_payload) * self.completion_bytes;
        self.carry(1, asked, bytes + overhead) + self.read_latency
    }
}

/// Replaces at random, so its hit rate falls gradually as it is outgrown.
pub struct Cache {
    held: IndexSet<usize, FxBuildHasher>,
    capacity: usize,
    random: Rand32,
    pub misses: u64,
}

impl Cache {
    pub fn new(capacity: f64) -> Self {
        Self {
            held: IndexSet::default(),
            capacity: capacity as usize,
            random: Rand32::new(0),
            misses: 0,
        }
    }

    /// Whether it lacked `key`. It has it afterwards.
    pub fn misses(&mut self, key: usize) -> bool {
        let is_new = self.held.insert(key);
        if self.held.len() > self.capacity {
            let victim = self.random.rand_range(0..self.capacity as u32);
            self.held.swap_remove_index(victim as usize);
        }
        self.misses += u64::from(is_new);
        is_new
    }

    pub fn misses_any(&mut self, keys: impl Iterator<Item = usize>) -> bool {
        keys.filter(|&key| self.misses(key)).count() > 0
    }
}
