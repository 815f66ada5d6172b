//! A card's MSI-X vectors and its INTx pin, as the eventfds that QEMU gives for them.

use std::fs::File;
use std::io::Write;

#[derive(Default)]
struct Vector {
    eventfd: Option<File>,
    /// QEMU sends no eventfd until the guest first unmasks the vector.
    is_pending: bool,
}

/// A level, which QEMU learns of by edges: each signal masks it until QEMU has lowered the line.
#[derive(Default)]
pub struct Pin {
    pub eventfd: Option<File>,
    pub is_asserted: bool,
    pub is_masked: bool,
}

pub struct Interrupts {
    vectors: Vec<Vector>,
    pin: Pin,
}

fn notify(eventfd: Option<&mut File>) -> bool {
    eventfd.is_some_and(|eventfd| eventfd.write_all(&1u64.to_ne_bytes()).is_ok())
}

impl Interrupts {
    pub fn new(vectors: u16) -> Self {
        Self {
            vectors: (0..vectors).map(|_| Vector::default()).collect(),
            pin: Pin::default(),
        }
    }

    pub fn change_pin(&mut self, change: impl FnOnce(&mut Pin)) {
        let pin = &mut self.pin;
        change(pin);
        if pin.is_asserted && !pin.is_masked {
            pin.is_masked = notify(pin.eventfd.as_mut());
        }
    }

    pub fn signal(&mut self, number: u16) {
        if let Some(vector) = self.vectors.get_mut(usize::from(number)) {
            vector.is_pending = !notify(vector.eventfd.as_mut());
        }
    }

    /// Gives `count` vectors from `first` on these eventfds; those for which none is left lose theirs.
    pub fn assign(&mut self, first: usize, count: usize, eventfds: Vec<File>) {
        let mut eventfds = eventfds.into_iter();
        for number in (first..self.vectors.len()).take(count) {
            self.vectors[number].eventfd = eventfds.next();
            if self.vectors[number].is_pending {
                self.signal(number as u16);
            }
        }
    }

    pub fn unassign_all(&mut self) {
        self.assign(0, usize::MAX, Vec::new());
    }

    /// For a reset. The eventfds stay, since QEMU does not send them again.
    pub fn forget_pending(&mut self) {
        self.vectors
            .iter_mut()
            .for_each(|vector| vector.is_pending = false);
    }
}
