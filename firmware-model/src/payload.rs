//! Payloads: lists of references into the sender's memory, copied once, into the receiver's.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use vm_memory::{Bytes as _, VolatileSlice};

use crate::memory::{Ram, pages};

#[derive(Clone)]
enum Piece {
    Guest {
        ram: Arc<Ram>,
        offset: usize,
        len: usize,
    },
    /// More of the first piece's RAM. A count of references for each page would be slow.
    Further {
        offset: usize,
        len: usize,
    },
    Owned(Bytes),
}

impl Piece {
    #[inline]
    fn source<'a>(&'a self, first: &'a Self) -> Source<'a> {
        match (self, first) {
            (Self::Guest { ram, offset, len }, _)
            | (Self::Further { offset, len }, Self::Guest { ram, .. }) => {
                Source::Guest(ram.slice(*offset, *len))
            }
            (Self::Owned(bytes), _) => Source::Host(bytes),
            (Self::Further { .. }, _) => unreachable!("it follows a piece of a guest's"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Payload {
    pieces: SmallVec<Piece, 1>,
    len: usize,
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self {
            len: bytes.len(),
            pieces: SmallVec::from([Piece::Owned(bytes)]),
        }
    }
}

impl Payload {
    /// Those of a train of small pages.
    const USUAL_PIECES: usize = 64;

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn push_guest(&mut self, ram: &Arc<Ram>, offset: usize, len: usize) {
        self.len += len;
        if matches!(self.pieces.first(), Some(Piece::Guest { ram: first, .. }) if Arc::ptr_eq(first, ram))
        {
            if self.pieces.len() == 1 {
                self.pieces.reserve(Self::USUAL_PIECES);
            }
            return self.pieces.push(Piece::Further { offset, len });
        }
        let ram = ram.clone();
        self.pieces.push(Piece::Guest { ram, offset, len });
    }

    #[inline]
    pub fn reader(&self) -> Reader<'_> {
        let first = self.pieces.first();
        Reader {
            current: first.map_or(Source::Host(&[]), |first| first.source(first)),
            pieces: &self.pieces,
            next: 1,
            remaining: self.len,
        }
    }

    /// Writes to the guest memory that it refers to.
    pub(crate) fn fill_from(&self, source: &mut Reader) {
        for piece in &self.pieces {
            if let Source::Guest(target) = piece.source(&self.pieces[0]) {
                source.store(target);
            }
        }
    }

    /// The pages of guest memory that it refers to.
    pub(crate) fn pages(&self) -> impl Iterator<Item = usize> {
        self.pieces.iter().flat_map(|piece| match *piece {
            Piece::Guest { offset, len, .. } | Piece::Further { offset, len } => pages(offset, len),
            Piece::Owned(_) => 0..0,
        })
    }

    /// The payload in one buffer that the guest cannot change.
    pub fn to_bytes(&self) -> Bytes {
        if let [Piece::Owned(bytes)] = &self.pieces[..] {
            return bytes.clone();
        }
        let mut bytes = vec![0; self.len];
        self.reader().read(&mut bytes);
        bytes.into()
    }

    /// Gives the payload its own copy, so that it can outlive the step that made it.
    pub fn detach(&mut self) {
        *self = self.to_bytes().into();
    }

    /// Drops the first `count` bytes.
    pub fn skip(&mut self, count: usize) {
        let mut bytes = self.to_bytes();
        bytes.advance(count.min(self.len));
        *self = bytes.into();
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Guest(VolatileSlice<'a>),
    Host(&'a [u8]),
}

/// Reads a payload from front to back. Asking for more than remains is a bug, and panics.
pub struct Reader<'a> {
    current: Source<'a>,
    pieces: &'a [Piece],
    next: usize,
    remaining: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        Self {
            current: Source::Host(bytes),
            pieces: &[],
            next: 0,
            remaining: bytes.len(),
        }
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// The payload that it reads, if that is in a guest's memory and none of it has been read.
    pub(crate) fn unread(&self) -> Option<Payload> {
        let is_whole = matches!((self.pieces.first()?, self.current),
            (Piece::Guest { len, .. }, Source::Guest(rest)) if *len == rest.len());
        (is_whole && self.next == 1).then(|| Payload {
            pieces: self.pieces.into(),
            len: self.remaining,
        })
    }

    #[inline]
    pub fn read(&mut self, data: &mut [u8]) {
        self.copy(data.into());
    }

    /// Copies into guest memory. `memcpy` writes in no set order and programs poll the end of a
    /// message, so the payload's last word goes in one store, after the rest.
    #[inline]
    pub(crate) fn store(&mut self, target: VolatileSlice) {
        let len = target.len();
        if len < self.remaining {
            return self.copy(target);
        }
        let end = target.ptr_guard().as_ptr() as usize + len;
        let width = 1 << end.trailing_zeros().min(len.ilog2()).min(3);
        let (body, tail) = target
            .split_at(len - width)
            .expect("the word is part of the target");
        self.copy(body);
        let mut word = [0; 8];
        self.read(&mut word[..width]);
        let [a, b, c, d, ..] = word;
        match width {
            8 => tail.store(u64::from_ne_bytes(word), 0, Ordering::Release),
            4 => tail.store(u32::from_ne_bytes([a, b, c, d]), 0, Ordering::Release),
            2 => tail.store(u16::from_ne_bytes([a, b]), 0, Ordering::Release),
            _ => tail.store(a, 0, Ordering::Release),
        }
        .expect("the word is aligned");
    }

    #[inline]
    fn copy(&mut self, mut target: VolatileSlice) {
        const INSIDE: &str = "no more is copied than both sides hold";
        self.remaining -= target.len();
        while !target.is_empty() {
            let copied = match &mut self.current {
                Source::Guest(slice) if !slice.is_empty() => {
                    let copied = slice.len().min(target.len());
                    // This is a `memmove`: in loopback, the two sides may overlap.
                    slice.copy_to_volatile_slice(target);
                    *slice = slice.offset(copied).expect(INSIDE);
                    copied
                }
                Source::Host(bytes) if !bytes.is_empty() => {
                    let copied = bytes.len().min(target.len());
                    target.copy_from(bytes);
                    *bytes = &bytes[copied..];
                    copied
                }
                _ => {
                    self.current = self.pieces[self.next].source(&self.pieces[0]);
                    self.next += 1;
                    continue;
                }
            };
            target = target.offset(copied).expect(INSIDE);
        }
    }
}
