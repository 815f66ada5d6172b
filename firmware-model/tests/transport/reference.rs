//! What requests do, with no packets: one after the other, on two arrays of bytes.

use firmware_model::ib::{Atomic, Extra, Operation, Remote, SendRequest};
use firmware_model::keys::{Access, Key, Segment, Translation, total_length};
use seeds::Rng;

use crate::rig::MEMORY;

pub const PAGE: u64 = 4096;

/// A key of the responder's, over scattered pages.
pub struct Region {
    pub number: u32,
    pub key: Key,
    pages: Vec<u64>,
}

impl Region {
    pub fn random(rng: &mut Rng) -> Self {
        let mut pages: Vec<_> = (0..MEMORY as u64 / PAGE).map(|it| it * PAGE).collect();
        rng.shuffle(&mut pages);
        pages.truncate(rng.usize(2..16));
        let offset = rng.u64(..PAGE);
        let key = Key {
            valid: true,
            access: Access::all(),
            start: rng.u64(1..1 << 40) * PAGE + offset,
            length: Some(pages.len() as u64 * PAGE - offset - rng.u64(..PAGE / 2)),
            page_shift: PAGE.ilog2() as u8,
            capacity: pages.len(),
            ..Key::default()
        };
        Self {
            number: 0,
            key,
            pages,
        }
    }

    pub fn translation(&self) -> Translation {
        Translation::Pages(self.pages.clone())
    }

    /// Where a byte lies, if the key lets a peer at it.
    fn locate(&self, address: u64, access: Access) -> Option<usize> {
        let Key { start, length, .. } = self.key;
        let is_open = self.key.valid && self.key.pd == 0 && self.key.access.contains(access);
        (is_open && (start..start + length?).contains(&address)).then(|| {
            (self.pages[(address / PAGE - start / PAGE) as usize] + address % PAGE) as usize
        })
    }
}

/// The requester's memory is 0, and the responder's 1.
pub struct Reference {
    pub memories: [Vec<u8>; 2],
    /// For each request, the bytes of each memory that it has a right to change.
    pub reach: Vec<[Vec<usize>; 2]>,
    /// The first request that the responder must refuse. None after it has any effect.
    pub refused: Option<usize>,
    /// The tag, length and extra of each receive completion.
    pub received: Vec<(u32, (u32, Extra))>,
}

fn bytes_of(segments: &[Segment]) -> Vec<usize> {
    let range = |it: &Segment| it.address as usize..it.address as usize + it.length as usize;
    segments.iter().flat_map(range).collect()
}

impl Reference {
    pub fn new(memories: [Vec<u8>; 2]) -> Self {
        Self {
            memories,
            reach: Vec::new(),
            refused: None,
            received: Vec::new(),
        }
    }

    /// `buffer` is that of the receive that a send takes.
    pub fn carry_out(&mut self, request: &SendRequest, buffer: Segment, regions: &[Region]) {
        if self.refused.is_some() {
            return;
        }
        let (local, length) = (bytes_of(&request.segments), total_length(&request.segments));
        let locate = |Remote { address, key }, access| -> Vec<usize> {
            let region = regions.iter().find(|it| it.number == key);
            let found = |address| region?.locate(address, access);
            (address..address + length).filter_map(found).collect()
        };
        let (remote, extra) = match request.operation {
            Operation::Send(extra) => (bytes_of(&[buffer])[..local.len()].into(), Some(extra)),
            Operation::Write(at, data) => {
                (locate(at, Access::REMOTE_WRITE), data.map(Extra::Immediate))
            }
            Operation::Read(at) => (locate(at, Access::REMOTE_READ), None),
            Operation::Atomic(at, _) => (locate(at, Access::ATOMIC), None),
            other => unreachable!("no test posts {other:?}"),
        };
        let [requester, responder] = &mut self.memories;
        let pairs = || local.iter().copied().zip(remote.iter().copied());
        if remote.len() < local.len() {
            self.refused = Some(self.reach.len());
        } else if request.operation.fetches() {
            pairs().for_each(|(to, from)| requester[to] = responder[from]);
            if let Operation::Atomic(_, Atomic::FetchAdd(add)) = request.operation {
                let word = responder[remote[0]..].first_chunk_mut().unwrap();
                *word = u64::from_le_bytes(*word).wrapping_add(add).to_le_bytes();
            }
        } else {
            pairs().for_each(|(from, to)| responder[to] = requester[from]);
            (self.received).extend(extra.map(|extra| (request.tag, (length as u32, extra))));
        }
        self.reach.push(match request.operation {
            Operation::Read(_) => [local, Vec::new()],
            Operation::Atomic(..) => [local, remote],
            _ => [Vec::new(), remote],
        });
    }
}
