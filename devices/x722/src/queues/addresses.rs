//! The tables of MAC addresses, and the quad hash, which steers a connection's first segments.

use std::net::SocketAddr;

use firmware_model::ethernet::MacAddress;
use firmware_model::iwarp::Flow;
use rustc_hash::FxHashMap;

use crate::defs::*;

const LOCAL_ENTRIES: u8 = 64;
const MOST_HASH_ENTRIES: usize = 1 << 16;

#[derive(Default)]
pub struct Addresses {
    pub(super) local: FxHashMap<u8, MacAddress>,
    pub(super) neighbours: FxHashMap<u16, MacAddress>,
    /// A raw QP, by local and remote address. A listener has no remote one.
    hash: FxHashMap<(SocketAddr, Option<SocketAddr>), u32>,
}

impl Addresses {
    pub fn allocate_local(&mut self) -> Outcome {
        let free = (0..LOCAL_ENTRIES).find(|index| !self.local.contains_key(index));
        let index = free.ok_or(Reason::Exhausted)?;
        self.local.insert(index, MacAddress::default());
        Ok(Returned::default().with_op_ret_val(index.into()).into())
    }

    pub fn manage_local(&mut self, input: MacCommand) -> Outcome {
        if input.freeentry() {
            self.local.remove(&input.tableidx());
        } else {
            self.local
                .insert(input.tableidx(), mac_address(input.mac()));
        }
        done()
    }

    pub fn manage_neighbour(&mut self, input: ArpCommand) -> Outcome {
        if input.entryvalid() {
            self.neighbours
                .insert(input.arpentryidx(), mac_address(input.macaddr()));
        } else {
            self.neighbours.remove(&input.arpentryidx());
        }
        done()
    }

    pub fn manage_hash(&mut self, input: HashCommand) -> Outcome {
        const DELETE: u8 = 0;
        const TCP_ESTABLISHED: u8 = 1;
        let address = |ip, port| SocketAddr::new(ip_address(ip, input.ipv4valid()), port);
        let remote = (input.entrytype() == TCP_ESTABLISHED)
            .then(|| address(input.src_ip(), input.src_port()));
        let key = (address(input.dest_ip(), input.dest_port()), remote);
        match input.manage() {
            DELETE => self.hash.remove(&key),
            _ if self.hash.len() == MOST_HASH_ENTRIES => return Err(Reason::Exhausted.into()),
            _ => self.hash.insert(key, input.qpn()),
        };
        done()
    }

    /// The driver does not delete the entry of a connection that it has handed over.
    pub(super) fn forget(&mut self, sent: &Flow) {
        self.hash.remove(&(sent.source, Some(sent.destination)));
    }

    pub(super) fn raw_qp_for(&self, arriving: &Flow, is_syn: bool) -> Option<u32> {
        let listener = || {
            self.hash
                .get(&(arriving.destination, None))
                .filter(|_| is_syn)
        };
        self.hash
            .get(&(arriving.destination, Some(arriving.source)))
            .or_else(listener)
            .copied()
    }

    /// Frames for such an address turn back inside the card.
    #[inline]
    pub(super) fn is_local(&self, mac: MacAddress) -> bool {
        self.local.values().any(|&own| own == mac)
    }
}
