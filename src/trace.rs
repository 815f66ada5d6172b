//! `trace.jsonl`: a header, then a line of JSON for each record.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};
use firmware_model::trace::Record;
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;

use crate::server::Written;

/// Raised when a field changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;
/// The trace ends before it would pass this size.
const CAP: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u32,
}

pub fn write(mut file: BufWriter<File>, queue: Receiver<Record>) -> io::Result<Written> {
    serde_json::to_writer(
        &mut file,
        &Header {
            format_version: FORMAT_VERSION,
        },
    )?;
    file.write_all(b"\n")?;
    let (mut line, mut size) = (Vec::new(), 0);
    loop {
        // Flushing whenever the lab is quiet keeps the evidence if vrnic is killed.
        file.flush()?;
        let Ok(first) = queue.recv() else {
            return Ok(Written::Whole);
        };
        for record in std::iter::once(first).chain(queue.try_iter()) {
            line.clear();
            serde_json::to_writer(&mut line, &record)?;
            line.push(b'\n');
            size += line.len();
            if size > CAP {
                return file.flush().map(|()| Written::Cut);
            }
            file.write_all(&line)?;
        }
    }
}

/// A last line that is unfinished, as in a running lab, is left out.
pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Record>>> {
    let name = path.display();
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot read {name}"))?);
    let header = Header::deserialize(&mut Deserializer::from_reader(&mut file));
    let Header { format_version } = header
        .ok()
        .with_context(|| format!("{name} is not a trace"))?;
    ensure!(
        format_version <= FORMAT_VERSION,
        "{name} was written by a newer vrnic"
    );
    let records = Deserializer::from_reader(file).into_iter();
    let finished =
        records.take_while(|record| !record.as_ref().is_err_and(serde_json::Error::is_eof));
    Ok(finished.map(move |record| record.with_context(|| format!("{name} is damaged"))))
}
