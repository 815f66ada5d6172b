//! `vrnic trace`: prints a trace, or exports it for the Perfetto viewer.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use firmware_model::faults::{covers, parse_number};
use firmware_model::hook::Kind;
use firmware_model::trace::{Reading, Record};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::json;

use super::Usage;
use crate::{evidence, trace};

#[derive(Args)]
pub struct Options {
    /// A trace, or the folder of a run's evidence
    #[arg(value_name = "FILE|DIR")]
    path: PathBuf,
    /// Only these guests
    #[arg(long, value_name = "N", value_delimiter = ',')]
    guest: Vec<usize>,
    /// Only these kinds, such as command,reply,rule
    #[arg(long, value_delimiter = ',', value_parser = parse_kind)]
    kind: Vec<Kind>,
    /// Only these names, such as CREATE_QP
    #[arg(long, value_delimiter = ',')]
    name: Vec<String>,
    /// Only records with this value in this field
    #[arg(long = "where", value_name = "FIELD=VALUE", value_parser = parse_filter)]
    filters: Vec<(String, String)>,
    /// From this position on
    #[arg(long, value_name = "POSITION")]
    from: Option<u64>,
    /// Up to this position
    #[arg(long, value_name = "POSITION")]
    to: Option<u64>,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    /// A line of JSON for each record
    Json,
    /// Chrome's trace events, which the Perfetto viewer opens
    Perfetto,
}

fn parse_kind(word: &str) -> Result<Kind, serde::de::value::Error> {
    Kind::deserialize(word.to_lowercase().into_deserializer())
}

fn parse_filter(text: &str) -> Result<(String, String)> {
    let (field, value) = text.split_once('=').context("it has no `=`")?;
    Ok((field.to_lowercase(), value.into()))
}

impl Options {
    fn selects(&self, record: &Record) -> bool {
        let is_met = |(field, wanted): &(String, String)| match record.fields.get(field) {
            Some(Reading::Text(text)) => text.eq_ignore_ascii_case(wanted),
            Some(&Reading::Number(number)) => parse_number(wanted) == Some(number),
            // A trace leaves out the fields that are zero.
            None => parse_number(wanted) == Some(0),
        };
        (self.from.unwrap_or(0)..=self.to.unwrap_or(u64::MAX)).contains(&record.position)
            && (self.guest.is_empty() || self.guest.contains(&record.guest))
            && (self.kind.is_empty() || self.kind.contains(&record.kind))
            && (self.name.is_empty()
                || self
                    .name
                    .iter()
                    .any(|word| covers(word, record.kind, &record.name)))
            && self.filters.iter().all(is_met)
    }

    pub fn execute(self) -> Result<()> {
        let path = if self.path.is_dir() {
            self.path.join(evidence::TRACE)
        } else {
            self.path.clone()
        };
        let (mut out, mut tracks) = (BufWriter::new(io::stdout().lock()), BTreeSet::new());
        for record in trace::read(&path).map_err(Usage)? {
            let record = record.map_err(Usage)?;
            match self.format {
                _ if !self.selects(&record) => {}
                Format::Text => print(&mut out, &record)?,
                Format::Json => writeln!(out, "{}", serde_json::to_string(&record)?)?,
                Format::Perfetto => export(&mut out, &record, &mut tracks)?,
            }
        }
        if self.format == Format::Perfetto {
            writeln!(out, "{}]", if tracks.is_empty() { "[" } else { "" })?;
        }
        Ok(out.flush()?)
    }
}

/// Times are decimal, and other numbers hexadecimal.
fn shown(field: &str, reading: &Reading) -> String {
    match reading {
        Reading::Number(nanoseconds) if field.ends_with("_ns") => nanoseconds.to_string(),
        other => other.to_string(),
    }
}

fn print(out: &mut impl Write, record: &Record) -> io::Result<()> {
    let Record {
        position,
        guest,
        kind,
        name,
        ..
    } = record;
    let seconds = record.nanoseconds as f64 / 1e9;
    // A mark's name is the guest's own text.
    write!(
        out,
        "{position:>8} {seconds:>11.6} [{guest}] {:10} {}",
        kind.to_string(),
        name.escape_debug()
    )?;
    for (field, reading) in &record.fields {
        write!(out, " {field}={}", shown(field, reading))?;
    }
    writeln!(out)
}

/// Each guest is a process, each kind one of its threads, and each record an instant.
fn export(
    out: &mut impl Write,
    record: &Record,
    tracks: &mut BTreeSet<(usize, Kind)>,
) -> io::Result<()> {
    let (pid, tid) = (
        record.guest + 1,
        (record.guest + 1) * 100 + record.kind as usize,
    );
    write!(out, "{}", if tracks.is_empty() { "[" } else { "," })?;
    if tracks.insert((record.guest, record.kind)) {
        for (what, name) in [
            ("process_name", format!("guest {}", record.guest)),
            ("thread_name", record.kind.to_string()),
        ] {
            writeln!(
                out,
                "{},",
                json!({"ph": "M", "pid": pid, "tid": tid, "name": what, "args": {"name": name}})
            )?;
        }
    }
    let mut args = json!({"position": record.position});
    // As text, since the viewer's numbers are floating point.
    record
        .fields
        .iter()
        .for_each(|(field, reading)| args[field] = shown(field, reading).into());
    let microseconds = record.nanoseconds as f64 / 1e3;
    writeln!(
        out,
        "{}",
        json!({"ph": "i", "s": "t", "pid": pid, "tid": tid, "ts": microseconds, "name": record.name, "args": args})
    )
}
