//! A card's MSI-X vectors, as the eventfds that QEMU gives for them.

use std::fs::File;
use std::io::Write;

#[derive(Default)]
struct Vector {
    eventfd: Option<File>,
    /// QEMU sends no eventfd until the guest first unmasks the vector.
    is_pending: bool,
}

pub struct Vectors(Vec<Vector>);

impl Vectors {
    pub fn new(count: u16) -> Self {
        Self((0..count).map(|_| Vector::default()).collect())
    }

    pub fn signal(&mut self, number: u16) {
        if let Some(vector) = self.0.get_mut(usize::from(number)) {
            let written = vector
                .eventfd
                .as_mut()
                .map(|eventfd| eventfd.write_all(&1u64.to_ne_bytes()));
            vector.is_pending = !matches!(written, Some(Ok(())));
        }
    }

    /// Gives `count` vectors from `first` on these eventfds; those for which none is left lose theirs.
    pub fn assign(&mut self, first: usize, count: usize, eventfds: Vec<File>) {
        let mut eventfds = eventfds.into_iter();
        for number in (first..self.0.len()).take(count) {
            self.0[number].eventfd = eventfds.next();
            if self.0[number].is_pending {
                self.signal(number as u16);
            }
        }
    }

    pub fn unassign_all(&mut self) {
        self.assign(0, usize::MAX, Vec::new());
    }

    /// For a reset. The eventfds stay, since QEMU does not send them again.
    pub fn forget_pending(&mut self) {
        self.0
            .iter_mut()
            .for_each(|vector| vector.is_pending = false);
    }
}
