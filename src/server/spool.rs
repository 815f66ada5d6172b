//! A queue to a thread that writes a file, so that the model never waits for the disk.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

/// The file is cut if the disk falls this many items behind.
const MOST_QUEUED: usize = 1 << 18;

/// Whether a file holds all that it was given.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Whole,
    Cut,
}

/// Writes what comes from the queue until that ends, or until the file has reached its cap.
pub type Writer<T> = fn(BufWriter<File>, Receiver<T>) -> io::Result<Written>;

pub struct Spool<T> {
    /// `None` once the file is cut. It then stays cut, so the file has no hole.
    items: Option<SyncSender<T>>,
    writer: JoinHandle<io::Result<Written>>,
}

impl<T: Send + 'static> Spool<T> {
    pub fn create(path: &Path, write: Writer<T>) -> io::Result<Self> {
        let file = BufWriter::with_capacity(1 << 20, File::create(path)?);
        let (items, queue) = sync_channel(MOST_QUEUED);
        let writer = thread::Builder::new()
            .name("spool".into())
            .spawn(move || write(file, queue))?;
        Ok(Self {
            items: Some(items),
            writer,
        })
    }

    pub fn send(&mut self, item: T) {
        self.items.take_if(|items| items.try_send(item).is_err());
    }

    /// Waits for the file to be written.
    pub fn finish(self) -> io::Result<Written> {
        let fell_behind = self.items.is_none();
        drop(self.items);
        let written = self
            .writer
            .join()
            .map_err(|_| io::Error::other("the writer panicked"))??;
        Ok(if fell_behind { Written::Cut } else { written })
    }
}
