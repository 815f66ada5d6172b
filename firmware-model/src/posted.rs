//! DMA writes that a card has made and its guest cannot yet see. Only a timed lab has any.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::memory::{Ram, pages};
use crate::payload::Reader;

struct Write {
    ram: Arc<Ram>,
    offset: usize,
    bytes: Vec<u8>,
}

/// What the bus needs to know of a write.
pub(crate) struct Transfer {
    pub number: u64,
    pub len: usize,
    pub pages: Range<usize>,
}

/// Writes are numbered from 0, and land in that order.
#[derive(Default)]
pub(crate) struct Posted {
    writes: RefCell<VecDeque<Write>>,
    landed: Cell<u64>,
}

impl Posted {
    #[cold]
    pub fn push(&self, ram: &Arc<Ram>, offset: usize, len: usize, source: &mut Reader) {
        let (ram, mut bytes) = (ram.clone(), vec![0; len]);
        source.read(&mut bytes);
        (self.writes.borrow_mut()).push_back(Write { ram, offset, bytes });
    }

    /// Those from number `first` on that have not landed.
    pub fn since(&self, first: u64) -> impl Iterator<Item = Transfer> {
        let landed = self.landed.get();
        (first.max(landed)..).map_while(move |number| {
            let writes = self.writes.borrow();
            let Write { offset, bytes, .. } = writes.get((number - landed) as usize)?;
            Some(Transfer {
                number,
                len: bytes.len(),
                pages: pages(*offset, bytes.len()),
            })
        })
    }

    pub fn land_before(&self, number: u64) {
        while self.landed.get() < number
            && let Some(Write { ram, offset, bytes }) = self.writes.borrow_mut().pop_front()
        {
            Reader::of_bytes(&bytes).store(ram.slice(offset, bytes.len()));
            self.landed.update(|count| count + 1);
        }
    }

    /// A card that reads what it has written must find it there.
    #[cold]
    pub fn land_before_reading(&self, offset: usize, len: usize) {
        let overlaps = |it: &Write| it.offset < offset + len && offset < it.offset + it.bytes.len();
        let last = self.writes.borrow().iter().rposition(overlaps);
        if let Some(index) = last {
            self.land_before(self.landed.get() + index as u64 + 1);
        }
    }
}
