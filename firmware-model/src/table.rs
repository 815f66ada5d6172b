//! Sparse tables of numbered objects.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// Numbers that the card picks rotate through their range, so that a stale
/// packet or key is unlikely to find a new object.
pub struct Table<T> {
    objects: FxHashMap<u32, T>,
    numbers: Range<u32>,
    next: u32,
}

impl<T> Table<T> {
    pub fn new(numbers: Range<u32>) -> Self {
        Self {
            objects: FxHashMap::default(),
            next: numbers.start,
            numbers,
        }
    }

    /// The new object's number, or `None` if the table is full.
    pub fn insert(&mut self, object: T) -> Option<u32> {
        let number = (self.next..self.numbers.end)
            .chain(self.numbers.start..self.next)
            .find(|number| !self.objects.contains_key(number))?;
        self.objects.insert(number, object);
        self.next = number + 1;
        Some(number)
    }

    /// Adds an object whose number the driver picked. Only the count is limited, since drivers
    /// rotate a number's upper bits. `false` if the number is taken or the table is full.
    pub fn insert_at(&mut self, number: u32, object: T) -> bool {
        let has_room =
            self.objects.len() < self.numbers.len() && !self.objects.contains_key(&number);
        has_room && self.objects.insert(number, object).is_none()
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&T> {
        self.objects.get(&number)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.objects.get_mut(&number)
    }

    pub fn remove(&mut self, number: u32) -> Option<T> {
        self.objects.remove(&number)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.objects
            .iter()
            .map(|(&number, object)| (number, object))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rotate_and_run_out() {
        let mut table = Table::new(4..7);
        assert_eq!(table.insert(()), Some(4));
        table.remove(4);
        let numbers = [(); 4].map(|()| table.insert(()));
        assert_eq!(numbers, [Some(5), Some(6), Some(4), None]);
    }
}
